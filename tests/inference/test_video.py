import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from jcpb_yolo import InputError
from jcpb_yolo.errors import SourcesFailed
from jcpb_yolo.imagery.video import decode_video, video_file
from jcpb_yolo.sources.finding import find_sources
from tests.helpers import CASES, painted, put, run_finder, stream_finder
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
    return list(decode_video(path, path.name, 1))


def test_trimmed_files_and_long_sound_tracks_are_whole():
    assert sorted(len(frames_of(file)) for file in (CASES / "video").iterdir()) == [62, 180]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv", "a.MTS"])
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


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [((-1, 0, 0, 1), np.fliplr), ((1, 0, 0, -1), np.flipud), ((0, 1, 1, 0), lambda pixels: pixels.swapaxes(0, 1))],
)
def test_a_display_matrix_may_mirror(matrix, shown):
    file = encoded("a.mp4", [painted((64, 48), [[10, 14, 12, 6, 0]])])
    upright, mirrored = (
        (np.array([a, b, 0, c, d, 0, 0, 0, 1 << 14]) * 65536).astype(">i4").tobytes()
        for a, b, c, d in ((1, 0, 0, 1), matrix)
    )
    head, _, track = file.read_bytes().partition(b"tkhd")
    (frame,) = frames_of(put("b.mp4", head + b"tkhd" + track.replace(upright, mirrored, 1)).absolute())
    assert np.array_equal(frame.pixels, shown(frames_of(file)[0].pixels))


def test_where_the_time_is_unknown_there_is_no_speed():
    put("a.mjpeg", b"".join(cv2.imencode(".jpg", painted((64, 48), [[20 + t, 24, 20, 8, 0]]))[1] for t in range(5)))
    assert [frame.time for frame in frames_of(Path("a.mjpeg"))] == [None] * 5
    run_finder("a.mjpeg", "track", save=True)
    assert not Path("runs/obb/track/tracks.csv").exists()
    with pytest.raises(InputError, match="fps="):
        run_finder("a.mjpeg", "track", interval=60)
    assert [own.frame.time for own in run_finder("a.mjpeg", "track", fps=2)] == [0, 0.5, 1, 1.5, 2]


def live(kind, parts, pause):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.end_headers()
            for part in parts:
                self.wfile.write(part)
                time.sleep(pause)

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=lambda: (server.handle_request(), server.server_close()), daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def test_a_live_sources_clock_is_the_walls(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    picture = cv2.imencode(".jpg", NOISE[0])[1].tobytes()
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(picture), picture)
    address = live("multipart/x-mixed-replace; boundary=frame", [part] * 12, 0.25)
    with pytest.raises(SourcesFailed) as lost:
        run_finder(f"{address}/camera", stream_buffer=True)
    steps = np.diff([own.frame.time for own in lost.value.results])
    assert np.median(steps) == pytest.approx(0.25, rel=0.3)
    assert steps.min() > 0.05


def test_live_mpeg_ts_skips_what_it_is_too_slow_for(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    content = encoded("a.ts").read_bytes()
    parts = [part.tobytes() for part in np.array_split(np.frombuffer(content, np.uint8), 100)]
    numbers = []
    with pytest.raises(SourcesFailed, match="lost"):
        for prediction in stream_finder(f"{live('video/mp2t', parts, 0.01)}/live.ts"):
            numbers.append(prediction.frame.number)
            time.sleep(0.1)
    assert numbers[-1] == 100
    assert len(numbers) < 60
