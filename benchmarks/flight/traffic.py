"""Cars with known motion, in metres: on a simulated junction, or along recorded trajectories."""

from dataclasses import dataclass

import numpy as np

RATE = 30  # steps a second
LANE, BOX, ARM = 3.5, 11.0, 75.0  # metres: a lane's width, half of the junction, and how far the roads reach
BRIDGE = (-58.0, -30.0)  # from west to east; it hides a car for 2 s or more
GREEN, CYCLE = 12.0, 32.0  # seconds


@dataclass
class Car:
    first: int  # step
    poses: np.ndarray  # (steps, 3): x, y and heading
    length: float
    width: float


def junction(seconds, rng):
    """Four arms with two lanes in, and signals. Cars queue, go straight, or turn. Returns them and the gates."""
    lanes = [(arm, lane) for arm in range(4) for lane in range(2)]
    cars = [car for arm, lane in lanes for car in _drive(arm, lane, int((seconds + CYCLE) * RATE), rng)]
    for car in cars:  # the first cycle only fills the roads
        car.first -= int(CYCLE * RATE)
    gate = np.array([[-BOX - 7, -2.3 * LANE], [-BOX - 7, 2.3 * LANE]])
    return cars, {name: _on_arm(gate, arm) for arm, name in enumerate("WNES")}


def recorded(file):
    """From geo-trax's CSV of Vehicle_ID, Frame_Number, Local_X and Local_Y, at 30 frames a second."""
    table = np.genfromtxt(file, delimiter=",", names=True, usecols=(0, 2, 5, 6, 9, 10))
    places = np.column_stack([table["Local_X"], -table["Local_Y"]])
    places -= np.median(places, axis=0)
    cars = []
    for vehicle in np.unique(table["Vehicle_ID"]):
        is_own = table["Vehicle_ID"] == vehicle
        own = table[is_own]
        if len(own) < RATE:
            continue
        steps = np.arange(own["Frame_Number"][0], own["Frame_Number"][-1] + 1)
        path = np.column_stack([_smooth(np.interp(steps, own["Frame_Number"], axis)) for axis in places[is_own].T])
        sides = np.nan_to_num([own["Vehicle_Length"][0], own["Vehicle_Width"][0]]).clip((4.3, 1.8))
        if np.linalg.norm(path[-1] - path[0]) > 3:  # one that stands shows no heading
            cars.append(Car(int(steps[0]), np.column_stack([path, _headings(path)]), *sides))
    gates = {f"{axis}{place}": np.array([[place, -130], [place, 130]]) for axis in "x" for place in (-40, 0, 40)}
    return cars, gates | {f"y{place}": np.array([[-110, place], [110, place]]) for place in (-40, 0, 40)}


def _smooth(values):
    padded = np.pad(values, 7, "reflect", reflect_type="odd")
    return np.convolve(padded, np.ones(15) / 15, "valid")


def _headings(path):
    """Along the path's next metres, so that a car keeps its heading while it waits."""
    driven = np.append(0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum())
    ahead, behind = (np.column_stack([np.interp(driven + way, driven, axis) for axis in path.T]) for way in (1.5, -1.5))
    return np.arctan2(*(ahead - behind).T[::-1])


def _on_arm(points, arm):
    turned = (points @ (1, 1j)) * 1j**arm
    return np.column_stack([turned.real, turned.imag])


def _route(arm, lane, turns):
    """From the west, turned to its arm. The outer lane may turn right."""
    y = (lane + 0.5) * LANE
    if not turns:
        return _on_arm(np.array([[-ARM, y], [ARM, y]]), arm)
    angles = np.linspace(0, np.pi / 2, 20)
    bend = np.column_stack([-BOX + (BOX - y) * np.sin(angles), BOX - (BOX - y) * np.cos(angles)])
    return _on_arm(np.vstack([[-ARM, y], bend, [-y, ARM]]), arm)


def _drive(arm, lane, steps, rng):
    """One lane's cars, by the intelligent driver model (Treiber, Hennecke and Helbing, 2000)."""
    cars = []
    leader = np.full(steps, np.inf)  # where the rear of the car ahead is
    is_red = (np.arange(steps) / RATE + arm % 2 * CYCLE / 2) % CYCLE > GREEN
    first = int(rng.uniform(0, 4) * RATE)
    while first < steps - RATE:
        length, width = (11.5, 2.5) if rng.random() < 0.06 else (rng.uniform(3.9, 5), rng.uniform(1.7, 2))
        turns = lane == 1 and rng.random() < 0.5
        route = _route(arm, lane, turns)
        ends = np.append(0, np.linalg.norm(np.diff(route, axis=0), axis=1).cumsum())
        free_speed = rng.uniform(11, 16)
        speed = min(free_speed, np.sqrt(leader[first]))
        driven = [0.0]
        for step in range(first, steps - 1):
            front = driven[-1] + length / 2
            to_line = ARM - BOX - 1 - front
            gap = leader[step] - front
            closing = speed - RATE * (leader[step + 1] - leader[step]) if leader[step + 1] < np.inf else 0
            if is_red[step] and speed**2 / 8 < to_line < gap:
                gap, closing = to_line, speed
            wanted = min(free_speed, np.sqrt(25 + 3 * max(to_line, 0))) if turns and to_line > -12 else free_speed
            room = 1.5 + max(speed * 1.1 + speed * closing / 4, 0)
            speed = max(speed + max(1.8 * (1 - (speed / wanted) ** 4 - (room / max(gap, 0.1)) ** 2), -7) / RATE, 0)
            driven.append(driven[-1] + speed / RATE)
            if driven[-1] > ends[-1]:
                break
        driven = np.array(driven)
        path = np.column_stack([np.interp(driven, ends, axis) for axis in route.T])
        cars.append(Car(first, np.column_stack([path, _headings(path)]), length, width))
        leader = np.full(steps, np.inf)
        rear = driven - length / 2
        leader[first : first + len(rear)] = np.where(turns & (rear > ARM), np.inf, rear)
        first += int(np.searchsorted(rear, 14) + rng.exponential(4.5) * RATE)
    return cars
