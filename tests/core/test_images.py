import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from uav_yolo.core.errors import UserError
from uav_yolo.core.images import list_images, read_image, read_image_size

RGB = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8).repeat(16, 0).repeat(16, 1)
BGR = RGB[..., ::-1]
GREY = RGB[..., 0]
SUFFIXES = [".jpg", ".png", ".tif", ".webp", ".bmp"]
MAX_QUALITY = {"quality": 100, "subsampling": 0, "lossless": True}


def save_image(path, mode="RGB", **options):
    Image.fromarray(RGB).convert(mode).save(path, **({} if path.suffix == ".tif" else MAX_QUALITY), **options)
    return path


def assert_reads_as(path, expected):
    pixels = read_image(path)
    assert pixels.dtype == np.uint8 and pixels.flags.c_contiguous and pixels.flags.writeable
    assert read_image_size(path) == (expected.shape[1], expected.shape[0])
    np.testing.assert_allclose(pixels, expected, atol=3)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_colour_files_at_non_ascii_paths(tmp_path, suffix):
    assert_reads_as(save_image(tmp_path / f"航拍 é{suffix}"), BGR)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.jpg", "L"), ("a.jpg", "CMYK"), ("a.png", "LA"), ("a.png", "P"), ("a.png", "RGBA"), ("a.tif", "RGBA")],
)
def test_other_colour_modes(tmp_path, name, mode):
    expected = np.asarray(Image.fromarray(RGB).convert(mode).convert("RGB"))[..., ::-1]
    assert_reads_as(save_image(tmp_path / name, mode), expected)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("pixels", [BGR, GREY, np.dstack([BGR, GREY])], ids=["colour", "grey", "alpha"])
def test_16_bit_samples_are_scaled(tmp_path, suffix, pixels):
    cv2.imwrite(str(tmp_path / f"a{suffix}"), pixels.astype(np.uint16) * 257)
    assert_reads_as(tmp_path / f"a{suffix}", BGR if pixels.ndim == 3 else np.dstack([GREY] * 3))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    stored = Image.fromarray(RGB)
    stored.getexif()[0x0112] = orientation
    path = save_image(tmp_path / f"a{suffix}", exif=stored.getexif())
    assert_reads_as(path, np.asarray(ImageOps.exif_transpose(stored))[..., ::-1])


def test_camera_jpeg_variants(tmp_path):
    preview = Image.new("RGB", (8, 8))
    assert_reads_as(save_image(tmp_path / "dji.JPG", format="MPO", save_all=True, append_images=[preview]), BGR)
    assert_reads_as(save_image(tmp_path / "progressive.jpg", progressive=True), BGR)
    assert_reads_as(save_image(tmp_path / "broken_exif.jpg", exif=b"Exif\0\0nonsense"), BGR)
    assert_reads_as(save_image(tmp_path / "misnamed.jpg", format="PNG"), BGR)
    motion_photo = save_image(tmp_path / "motion_photo.jpg")
    motion_photo.write_bytes(motion_photo.read_bytes() + b"a phone's video clip")
    assert_reads_as(motion_photo, BGR)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("fraction", [0, 0.01, 0.8])
def test_truncated_files_are_rejected(tmp_path, suffix, fraction):
    path = save_image(tmp_path / f"a{suffix}")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(UserError, match=f"a{suffix} is corrupt"):
        read_image(path)


def test_jpeg_that_ends_in_zeros_is_rejected(tmp_path):
    path = save_image(tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:-200] + bytes(5000))
    with pytest.raises(UserError, match="truncated"):
        read_image(path)


def test_missing_image_is_rejected(tmp_path):
    with pytest.raises(UserError, match="not a file"):
        read_image_size(tmp_path / "a.tif")


@pytest.mark.filterwarnings("error")
def test_pixel_limit_is_applied_to_the_header(tmp_path):
    def write_header(width, height):
        data = save_image(tmp_path / "a.png").read_bytes()
        header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
        (tmp_path / "a.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
        return tmp_path / "a.png"

    assert read_image_size(write_header(16320, 12240)) == (16320, 12240)
    for side in (18_000, 100_000):
        with pytest.raises(UserError, match="more than 300,000,000 pixels"):
            read_image(write_header(side, side))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", SUFFIXES)
@given(position=st.integers(0, 700), value=st.integers(0, 255))
def test_damaged_files_are_read_consistently_or_rejected(tmp_path_factory, suffix, position, value):
    path = save_image(tmp_path_factory.getbasetemp() / f"damaged{suffix}")
    data = bytearray(path.read_bytes())
    data[position % len(data)] = value
    path.write_bytes(data)
    try:
        assert read_image(path).shape == (*read_image_size(path)[::-1], 3)
    except UserError as error:
        assert path.name in str(error)


def test_listing_omits_system_files(tmp_path):
    for name in ("b.JPG", "a.png", "._a.png", "Thumbs.db", "a.txt", "__MACOSX/c.jpg", "d.jpg/e.webp"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "d.jpg" / "loop").symlink_to(tmp_path)
    assert list_images(tmp_path) == [tmp_path / "a.png", tmp_path / "b.JPG"]
    assert list_images(tmp_path, recursive=True)[2:] == [tmp_path / "d.jpg" / "e.webp"]


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("pixels", [BGR, GREY], ids=["colour", "grey"])
@pytest.mark.parametrize(("offset", "factor"), [(0, 1), (0, 16), (7000, 4), (29_000, 3)])
def test_narrow_range_equals_its_8_bit_original(tmp_path, suffix, pixels, offset, factor):
    pixels = pixels.copy()
    pixels[0, :3] = np.reshape([0, 1, 255], pixels[0, :3].shape[:1] + (1,) * (pixels.ndim - 2))
    cv2.imwrite(str(path := tmp_path / f"a{suffix}"), offset + factor * pixels.astype(np.uint16))
    assert_reads_as(path, pixels if pixels.ndim == 3 else np.dstack([pixels] * 3))
    cv2.imwrite(str(path), np.zeros_like(pixels, np.uint16))
    assert not read_image(path).any()


@pytest.mark.parametrize(
    ("dtype", "fill_value"),
    [("uint16", 0), ("uint16", 65535), ("uint16", 32767), ("int16", -9999), ("float32", np.nan), ("float32", -3.4e38)],
)
def test_fill_values_and_defective_pixels_do_not_affect_the_stretch(tmp_path, dtype, fill_value):
    original = np.tile(np.arange(256), (200, 1))
    samples = (7000 + 4 * original).astype(dtype)
    samples[40:] = fill_value
    samples[-1, :20] = np.arange(20) * 500 + 15_000
    cv2.imwrite(str(tmp_path / "a.tif"), samples)
    assert np.array_equal(read_image(tmp_path / "a.tif")[:40, :, 0], original[:40])


def test_wide_range_keeps_the_highest_8_bits(tmp_path):
    samples = np.arange(5000, 45_000, dtype=np.uint16).reshape(200, 200)
    cv2.imwrite(str(tmp_path / "a.png"), samples)
    assert np.array_equal(read_image(tmp_path / "a.png")[..., 0], samples >> 8)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str)
def test_truncated_jpeg_with_an_end_marker_is_rejected(tmp_path, mode, options):
    noise = np.random.default_rng(0).integers(0, 256, (128, 96, 3), np.uint8)
    noise[-32:] = 128  # The colour with which libjpeg pads a truncated file.
    Image.fromarray(noise).convert(mode).save(path := tmp_path / "a.jpg", **options)
    assert read_image(path).shape == noise.shape
    data = path.read_bytes()
    for fraction in (0.2, 0.33, 0.5):
        path.write_bytes(data[: int(len(data) * fraction)] + b"\xff\xd9")
        with pytest.raises(UserError, match="truncated"):
            read_image(path)


@pytest.mark.parametrize("suffix", [".avif", ".jp2", ".j2k"])
def test_avif_and_jpeg_2000(tmp_path, suffix):
    Image.fromarray(RGB).save(path := tmp_path / f"a{suffix}", quality=100, subsampling="4:4:4")
    assert list_images(tmp_path) == [path]
    assert_reads_as(path, BGR)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match="corrupt"):
        read_image(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_pillows_limit_is_neither_applied_nor_changed(tmp_path, suffix, monkeypatch):
    image = np.tile(BGR, (8, 8, 1))
    Image.fromarray(image[..., ::-1]).save(path := tmp_path / f"a{suffix}", **({} if suffix == ".tif" else MAX_QUALITY))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100_000)
    assert_reads_as(path, image)
    assert Image.MAX_IMAGE_PIXELS == 100_000


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("field_type", range(1, 13))
def test_orientation_tag_without_a_value_is_ignored(tmp_path, field_type):
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x0112, field_type, 0, 0, 0)
    assert_reads_as(save_image(tmp_path / "a.jpg", exif=exif), BGR)


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
@pytest.mark.parametrize(("offset", "factor"), [(0, 257), (7000, 4)], ids=["wide", "narrow"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"blockysize": 16, "endianness": "big"},
        {"compress": "lzw", "predictor": 2, "blockysize": 16},
        {"compress": "deflate", "tiled": True, "blockxsize": 32, "blockysize": 48},
        {"compress": "deflate", "tiled": True, "bigtiff": "yes"},
    ],
    ids=str,
)
def test_16_bit_colour_planes(tmp_path, offset, factor, options):
    rasterio = pytest.importorskip("rasterio")
    pixels = RGB.copy()
    pixels[0, 0] = 0, 1, 255
    profile = {"count": 3, "dtype": "uint16", "interleave": "band", "photometric": "rgb"}
    with rasterio.open(tmp_path / "a.tif", "w", width=96, height=64, **profile, **options) as file:
        file.write(offset + factor * pixels.transpose(2, 0, 1).astype(np.uint16))
    assert_reads_as(tmp_path / "a.tif", pixels[..., ::-1])


@pytest.mark.parametrize(("suffix", "factor"), [(".png", np.uint8(1)), (".tif", np.uint8(1)), (".png", np.uint16(257))])
def test_transparent_pixels_are_masked(tmp_path, suffix, factor):
    alpha = np.zeros_like(GREY)
    cv2.imwrite(str(path := tmp_path / f"a{suffix}"), np.dstack([BGR, alpha]) * factor)
    assert_reads_as(path, BGR)
    alpha[:20] = 255
    cv2.imwrite(str(path), np.dstack([BGR, alpha]) * factor)
    assert_reads_as(path, BGR * (alpha[..., None] > 0))


def test_unsupported_tiff_samples_are_named(tmp_path):
    cv2.imwrite(str(tmp_path / "a.tif"), GREY.astype(np.float64))
    with pytest.raises(UserError, match="64-bit floats"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("mode", ["P", "L", "RGB"])
def test_transparent_colour_key_is_masked(tmp_path, mode):
    image = Image.fromarray(np.uint8([[200, 100]])).convert(mode)
    image.save(tmp_path / "a.png", transparency=image.getpixel((0, 0)))
    assert read_image(tmp_path / "a.png").tolist() == [[[0] * 3, [100] * 3]]


@pytest.mark.parametrize(
    ("max_value", "offset", "factor"), [(255, 0, 1), (4095, 0, 16), (16383, 7000, 4), (65535, 7000, 4), (65535, 0, 257)]
)
@pytest.mark.parametrize(("magic", "channel_count"), [("P5", 1), ("P6", 3)])
def test_pgm_and_ppm_of_any_depth(tmp_path, magic, channel_count, max_value, offset, factor):
    grey = np.arange(256).reshape(16, 16, 1)
    samples = (offset + grey * factor).repeat(channel_count, axis=2).astype(">u2" if max_value > 255 else "u1")
    (tmp_path / "a.ppm").write_bytes(f"{magic} 16 16 {max_value}\n".encode() + samples.tobytes())
    assert_reads_as(tmp_path / "a.ppm", grey.repeat(3, axis=2))
