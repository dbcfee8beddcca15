import socket
import threading
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from jcpb_yolo import InputError
from jcpb_yolo.errors import SourcesFailed
from jcpb_yolo.imagery.video import decode_video, video_file
from jcpb_yolo.sources.finding import find_sources
from tests.helpers import CASES, painted, put, run_finder
from tests.inference.test_outputs import full_disk

NOISE = np.random.default_rng(0).integers(0, 255, (100, 48, 64, 3), np.uint8)


def encoded(name, frames=NOISE, **options):
    with av.open(name, "w", options=options) as container:
        stream = container.add_stream("libx264", 10, width=64, height=48, options={"preset": "ultrafast"})
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="bgr24")))
        container.mux(stream.encode())
    return Path(name).absolute()


def frames_of(path):
    return list(decode_video(path, path.name, 1, False))


def test_trimmed_files_and_long_sound_tracks_are_whole():
    assert sorted(len(frames_of(file)) for file in (CASES / "video").iterdir()) == [62, 180]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv"])
def test_a_cut_file_fails(name):
    whole = encoded(name, **{"movflags": "+faststart"} if name == "a.mp4" else {})
    assert len(frames_of(whole)) == 100
    with pytest.raises(InputError, match="damaged or cut short"):
        frames_of(put(whole, whole.read_bytes()[: whole.stat().st_size // 2]))


def test_a_phones_orientation_is_applied_as_opencv_does():
    content = encoded("a.mp4", [painted((64, 48), [[10, 10, 12, 12, 0]])]).read_bytes()
    upright, turned = (np.array([a, b, 0, -b, a, 0, 0, 0, 1 << 14], ">i4") * 65536 for a, b in ((1, 0), (0, 1)))
    start = content.index(b"tkhd")
    track = content[start:].replace(upright.astype(">i4").tobytes(), turned.astype(">i4").tobytes(), 1)
    file = put("b.mp4", content[:start] + track).absolute()
    (frame,), expected = frames_of(file), cv2.VideoCapture(str(file)).read()[1]
    assert frame.pixels.shape == (64, 48, 3)
    assert np.abs(frame.pixels.astype(int) - expected).max() < 10


def test_saved_videos_are_h264_with_true_colours_at_any_size():
    with video_file(Path("odd.mp4"), 30000 / 1001, (33, 21)) as add_frame:
        for _ in range(3):
            add_frame(np.full((21, 33, 3), (200, 30, 90), np.uint8))
    with av.open("odd.mp4") as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.pix_fmt, stream.frames) == ("h264", "yuv420p", 3)
        assert float(stream.average_rate) == pytest.approx(29.97, abs=0.01)
    assert np.abs(cv2.VideoCapture("odd.mp4").read()[1].astype(int) - (200, 30, 90)).max() < 6


def test_a_full_disk_is_an_error_and_leaves_no_video():
    with pytest.raises(OSError, match=r"could not write a\.mp4"), full_disk():  # noqa: SIM117
        with video_file(Path("a.mp4"), 10, (64, 48)) as add_frame:
            for frame in NOISE:
                add_frame(frame)
    assert list(Path().iterdir()) == []


def test_a_dropped_stream_fails_loudly():
    content = encoded("a.ts", NOISE[:20] // 4).read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as server:

        def send():
            with server.accept()[0] as connection:
                connection.sendall(content)

        threading.Thread(target=send, daemon=True).start()
        with pytest.raises(SourcesFailed, match="lost after 20 frames") as caught:
            run_finder(f"tcp://127.0.0.1:{server.getsockname()[1]}", stream_buffer=True)
    assert len(caught.value.results) == 20


def test_streams_are_live_whatever_their_name_and_unread_files_are_listed(capsys):
    addresses = ["rtsp://127.0.0.1/live.sdp", "http://127.0.0.1/video.cgi", "http://127.0.0.1/a.mp4"]
    assert [source.kind for source in find_sources(addresses)] == ["live", "live", "video"]
    for name in ("a.MTS", "b.heic", "b.txt"):
        put(f"in/{name}", b"")
    assert [source.kind for source in find_sources("in")] == ["video"]
    assert capsys.readouterr().out.count("in/b.") == 1
