"""Live streams and cameras: a thread receives every frame, and the consumer takes only the newest."""

import logging
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np

from uav_yolo.core.errors import UserError
from uav_yolo.core.extras import import_optional
from uav_yolo.inference.sources.address import LiveAddress
from uav_yolo.inference.sources.video import TIME_DECIMALS, Frame, convert_to_pixels

OPEN_TIMEOUT, READ_TIMEOUT, CLOSE_TIMEOUT = 10, 5, 2
# Longer than the interval between keyframes, before which nothing can be decoded.
DECODE_TIMEOUT = 30
DEFAULT_RECONNECT_TIMEOUT = 60
RECONNECT_INTERVAL = 0.5
POLL_INTERVAL = 0.1
# If decoding alone is this many seconds behind, packets are dropped until the next keyframe.
MAX_PACKET_AGE = 0.5
# The true rate depends on the detector's speed. Each frame carries its own time.
NOMINAL_FRAME_RATE = Fraction(10)
STREAM_OPTIONS = {
    "protocol_whitelist": "rtsp,rtsps,rtmp,rtmps,rtp,udp,tcp,tls",
    "format_whitelist": "rtsp,rtp,flv,live_flv,mpegts,h264,hevc",
    "analyzeduration": "500000",
}
OPTIONS_BY_SCHEME = {
    # UDP is tried only if the server refuses TCP, since each lost packet damages frames until the next keyframe.
    "rtsp": {"rtsp_flags": "prefer_tcp"},
    "udp": {"overrun_nonfatal": "1"},
}

logger = logging.getLogger(__name__)


class _ReceivedFrame(NamedTuple):
    """`convert` gives the pixels, so that a dropped frame costs no colour conversion."""

    convert: Callable[[], np.ndarray]
    frame_index: int
    arrival_time: float


class LiveStream:
    """A `FrameSource` whose `Frame.time` is the time of arrival.

    Args:
        every: The minimum difference between the indices of consecutive frames.
        duration: Iteration ends this many seconds after the first frame.
        reconnect_timeout: Iteration ends if no frame has arrived for this many seconds and reconnecting fails.
        should_stop: Polled while waiting. Iteration ends when it returns True.
    """

    is_live = True
    frame_rate = NOMINAL_FRAME_RATE
    frame_count: int | None = None

    def __init__(
        self,
        address: LiveAddress,
        every: int = 1,
        duration: float = math.inf,
        reconnect_timeout: float = DEFAULT_RECONNECT_TIMEOUT,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        self.address, self.every, self.duration = address, every, duration
        self.reconnect_timeout, self.should_stop = reconnect_timeout, should_stop
        self._av = import_optional("av")
        self._condition = threading.Condition()
        self._closed = threading.Event()
        self._newest: _ReceivedFrame | None = None
        self._error: Exception | None = None
        self._received_count = 0
        self._start_time = math.inf
        self._is_connected = self._needs_keyframe = False

    def __iter__(self) -> Iterator[Frame]:
        # A daemon lets the program exit while this iterator is still open.
        receiver = threading.Thread(target=self._run_receiver, daemon=True)
        receiver.start()
        min_index = 0
        try:
            while not self.should_stop() and time.monotonic() - self._start_time < self.duration:
                if received := self._wait_for_frame(min_index):
                    min_index = received.frame_index + self.every
                    seconds = round(received.arrival_time - self._start_time, TIME_DECIMALS)
                    yield Frame(received.convert(), seconds, received.frame_index, str(self.address))
                elif not receiver.is_alive():
                    if self._error:
                        raise self._error
                    return
        finally:
            self._closed.set()
            if not sys.is_finalizing():
                receiver.join(CLOSE_TIMEOUT)

    def measure_delay(self, frame: Frame) -> float:
        """The seconds since `frame` arrived."""
        return time.monotonic() - self._start_time - frame.time

    def _wait_for_frame(self, min_index: int) -> _ReceivedFrame | None:
        with self._condition:
            is_ready = self._condition.wait_for(
                lambda: self._newest is not None and self._newest.frame_index >= min_index, POLL_INTERVAL
            )
            return self._newest if is_ready else None

    def _publish_frame(self, convert: Callable[[], np.ndarray], arrival_time: float) -> None:
        with self._condition:
            if self._newest is None:
                self._start_time = arrival_time
            else:
                arrival_time = max(arrival_time, self._newest.arrival_time + 2 * 10**-TIME_DECIMALS)
                if not self._is_connected:
                    logger.warning("Reconnected to %s.", self.address)
            self._is_connected = True
            self._newest = _ReceivedFrame(convert, self._received_count, arrival_time)
            self._received_count += 1
            self._condition.notify()

    def _run_receiver(self) -> None:
        try:
            self._receive_until_closed()
        except Exception as error:
            self._error = error

    def _receive_until_closed(self) -> None:
        receive = self._receive_camera if isinstance(self.address.target, int) else self._receive_stream
        while True:
            cause = receive()
            if self._closed.is_set():
                return
            if self._newest is None:
                raise UserError(f"No video was received from {self.address} ({cause}). Check the source.")
            if self._is_connected:
                logger.warning("The connection to %s was lost (%s).", self.address, cause)
                self._is_connected = False
            if time.monotonic() - self._newest.arrival_time >= self.reconnect_timeout:
                logger.warning("Stopping, since %s sent nothing for %g seconds.", self.address, self.reconnect_timeout)
                return
            if self._closed.wait(RECONNECT_INTERVAL):
                return

    def _receive_camera(self) -> str:
        """Receive frames until the device fails, and return the cause."""
        capture = cv2.VideoCapture(int(self.address.target))
        try:
            while not self._closed.is_set() and (pixels := capture.read()[1]) is not None:
                self._publish_frame(partial(np.asarray, pixels), time.monotonic())
        finally:
            capture.release()
        return "the device is absent or in use"

    def _receive_stream(self) -> str:
        """Receive packets until the connection ends, and return the cause."""
        url = str(self.address.target)
        options = STREAM_OPTIONS | OPTIONS_BY_SCHEME.get(url.partition(":")[0], {})
        try:
            # Decoding has its own thread, so that a backlog is visible as the age of packets.
            with (
                self._av.open(url, container_options=options, timeout=(OPEN_TIMEOUT, READ_TIMEOUT)) as container,
                ThreadPoolExecutor(1) as decoder,
            ):
                if not container.streams.video or container.streams.video[0].codec_context is None:
                    return "it has no decodable video stream"
                # Frame threads would each delay the output by one frame.
                container.streams.video[0].codec_context.thread_type = "SLICE"
                self._needs_keyframe, connection_time = False, time.monotonic()
                # Other streams are demuxed too, since only a packet lets this loop see `_closed`.
                for packet in container.demux():
                    if self._closed.is_set():
                        break
                    last_frame_time = self._newest.arrival_time if self._newest else 0
                    if time.monotonic() - max(last_frame_time, connection_time) > DECODE_TIMEOUT:
                        return "no frame could be decoded"
                    if packet.stream is container.streams.video[0]:
                        decoder.submit(self._decode_packet, packet, time.monotonic())
        except self._av.error.ExitError:
            return "timed out"
        except self._av.FFmpegError as error:
            return error.strerror  # The full message contains the URL with its credentials.
        return "the stream ended"

    def _decode_packet(self, packet: Any, arrival_time: float) -> None:
        is_late = time.monotonic() - arrival_time > MAX_PACKET_AGE
        self._needs_keyframe = is_late or (self._needs_keyframe and not packet.is_keyframe)
        if self._needs_keyframe:
            with self._condition:
                self._received_count += 1
            return
        try:
            frames = packet.decode()
        except self._av.FFmpegError:
            return  # Packets before the first keyframe, or after a loss, cannot be decoded.
        for frame in frames:
            self._publish_frame(partial(convert_to_pixels, frame), arrival_time)
