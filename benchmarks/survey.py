"""The accuracy and the cost of merging a survey's detections.

python benchmarks/survey.py accuracy [--seeds N] [--flights NAME...]
python benchmarks/survey.py scaling PHOTO_COUNT...
python benchmarks/survey.py overhead DIRECTORY
"""

import argparse
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from simulated_flight import CLASSES, Flight, Simulation

from uav_yolo import Detector
from uav_yolo.core.images import list_images, read_image
from uav_yolo.inference.survey.builder import SurveyBuilder

FLIGHTS = {
    "vertical": Flight(),
    "flipped-strip": Flight(flipped_strips=(1,)),
    "all-flipped": Flight(flipped_strips=(0, 1, 2)),
    "low": Flight(height=25, front_overlap=0.6, side_overlap=0.4, photos_per_strip=10),
    "high": Flight(height=120, image_size=(1600, 1200)),
    "long-lens": Flight(height=120, focal_length_35mm=70),
    "pitch-60": Flight(pitch=-60),
    "pitch-45": Flight(pitch=-45),
    "hills": Flight(relief=5),
    "distortion": Flight(distortion=0.1),
    "height-offset": Flight(height_offset=20),
    "high-take-off": Flight(height_offset=-50),
    "no-overlap": Flight(front_overlap=-0.1, side_overlap=-0.1, photos_per_strip=4),
    "gps-only": Flight(omitted_tags=("RelativeAltitude", "GimbalYawDegree", "GimbalPitchDegree")),
    "no-texture": Flight(contrast=0),
    "no-texture-sparse": Flight(contrast=0, objects_per_hectare=8, strip_count=4, photos_per_strip=8),
    "weak-detector": Flight(recall=0.9, false_detections_per_photo=1),
}


def build_survey(results):
    builder = SurveyBuilder(CLASSES)
    for result in results:
        builder.add_photo(result)
    return builder.build()


def measure_accuracy(arguments):
    print("| Flight | Objects | Exactly once | Missed | Duplicated | Spurious | Error (m) | Estimated error (m) |")
    for name in arguments.flights:
        scores = []
        for seed in range(arguments.seeds):
            with tempfile.TemporaryDirectory() as directory:
                simulation = Simulation(replace(FLIGHTS[name], seed=seed), Path(directory))
                scores.append(simulation.score_features(build_survey(simulation.results).iter_features()))
        totals = {key: sum(score[key] for score in scores) for key in scores[0]}
        exactly_once = 1 - (totals["missed"] + totals["duplicated"]) / totals["objects"]
        counts = " | ".join(str(totals[key]) for key in ("missed", "duplicated", "spurious"))
        errors = " | ".join(f"{totals[key] / len(scores):.1f}" for key in ("error", "estimated_error"))
        print(f"| {name} | {totals['objects']} | {exactly_once:.1%} | {counts} | {errors} |", flush=True)


def measure_scaling(arguments):
    for photo_count in arguments.photo_counts:
        strip_count = round(np.sqrt(photo_count / 1.6))
        flight = Flight(strip_count=strip_count, photos_per_strip=round(photo_count / strip_count))
        with tempfile.TemporaryDirectory() as directory:
            simulation = Simulation(flight, Path(directory))
            start = time.process_time()
            features = list(build_survey(simulation.results).iter_features())
            seconds = time.process_time() - start
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        score = simulation.score_features(features)
        print(
            f"{len(simulation.results)} photos: {seconds:.1f} CPU seconds, peak {megabytes:.0f} MB with the scene, "
            f"{score['exactly_once']:.1%} of {score['objects']} objects exactly once"
        )


def measure_overhead(arguments):
    """Against decoding and detecting alone: without start-up, and without saving pictures."""
    paths, detector = list_images(arguments.directory), Detector(device="cpu")
    detector(paths[0])
    start = time.process_time()
    results = detector(paths)
    detection_seconds, survey_seconds = time.process_time() - start, 0
    builder = SurveyBuilder(detector.classes)
    for result in results:
        pixels = read_image(result.source)
        start = time.process_time()
        builder.add_photo(result, pixels)
        survey_seconds += time.process_time() - start
    start = time.process_time()
    survey = builder.build()
    survey_seconds += time.process_time() - start
    print(f"CPU seconds: {detection_seconds:.2f} to detect, {survey_seconds:.2f} to locate and merge")
    print(f"Overhead {survey_seconds / detection_seconds:.0%}; objects: {dict(survey.count_objects())}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    accuracy = commands.add_parser("accuracy")
    accuracy.add_argument("--seeds", type=int, default=3)
    accuracy.add_argument("--flights", nargs="+", choices=FLIGHTS, default=list(FLIGHTS))
    accuracy.set_defaults(measure=measure_accuracy)
    scaling = commands.add_parser("scaling")
    scaling.add_argument("photo_counts", type=int, nargs="+")
    scaling.set_defaults(measure=measure_scaling)
    overhead = commands.add_parser("overhead")
    overhead.add_argument("directory", type=Path)
    overhead.set_defaults(measure=measure_overhead)
    arguments = parser.parse_args()
    arguments.measure(arguments)


if __name__ == "__main__":
    main()
