"""xView's GeoJSON: one file for many images, with each upright box in pixels among its properties."""

from jcpb_yolo.errors import InputError
from jcpb_yolo.labels.annotations import SLIVER, Annotation, Report, Shape
from jcpb_yolo.labels.formats.documents import Node
from jcpb_yolo.labels.formats.label_file import LabelFile
from jcpb_yolo.labels.formats.values import collect, points, rectangle

NAME = "xView"
_TYPES = """11 Fixed-wing Aircraft; 12 Small Aircraft; 13 Cargo Plane; 15 Helicopter; 17 Passenger Vehicle; 18 Small
    Car; 19 Bus; 20 Pickup Truck; 21 Utility Truck; 23 Truck; 24 Cargo Truck; 25 Truck w/Box; 26 Truck
    Tractor; 27 Trailer; 28 Truck w/Flatbed; 29 Truck w/Liquid; 32 Crane Truck; 33 Railway Vehicle; 34
    Passenger Car; 35 Cargo Car; 36 Flat Car; 37 Tank car; 38 Locomotive; 40 Maritime Vessel; 41 Motorboat;
    42 Sailboat; 44 Tugboat; 45 Barge; 47 Fishing Vessel; 49 Ferry; 50 Yacht; 51 Container Ship; 52 Oil
    Tanker; 53 Engineering Vehicle; 54 Tower crane; 55 Container Crane; 56 Reach Stacker; 57 Straddle
    Carrier; 59 Mobile Crane; 60 Dump Truck; 61 Haul Truck; 62 Scraper/Tractor; 63 Front loader/Bulldozer;
    64 Excavator; 65 Cement Mixer; 66 Ground Grader; 71 Hut/Tent; 72 Shed; 73 Building; 74 Aircraft Hangar;
    76 Damaged Building; 77 Facility; 79 Construction Site; 83 Vehicle Lot; 84 Helipad; 86 Storage Tank; 89
    Shipping container lot; 91 Shipping Container; 93 Pylon; 94 Tower"""
_NAMES = {entry.split()[0]: " ".join(entry.split()[1:]) for entry in _TYPES.split(";")}


def recognises(file: LabelFile) -> bool:
    features = file.json.value["features"] if file.has_keys("features") else None
    first = features[0] if isinstance(features, list) and features else None
    properties = first.get("properties") if isinstance(first, dict) else None
    return isinstance(properties, dict) and "bounds_imcoords" in properties


def read(file: LabelFile, report: Report) -> list[Annotation]:
    images: dict[str, Annotation] = {}
    names = list(_NAMES.values())

    def read_feature(node: Node) -> None:
        properties = Node(node.need("properties", dict), node.where)
        bounds = points(properties.need("bounds_imcoords", str).split(","))
        if len(bounds) != 2:
            raise InputError("bounds_imcoords must be xmin,ymin,xmax,ymax")
        name = _NAMES.get(
            properties.identifier("type_id")
        )  # the published file has a few of types that it doesn't list
        shape = Shape(rectangle(*bounds.flat), name or 0, 0 if name else SLIVER, node.where, is_upright=True)
        image = properties.need("image_id", str)
        images.setdefault(image, Annotation([], image, names=names, format=NAME)).shapes.append(shape)

    collect(file.json.items("features"), read_feature, report)
    return list(images.values())
