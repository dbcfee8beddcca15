"""GeoPackage, Shapefile and the other vector files that GDAL reads."""

import json

from jcpb_yolo.labels.annotations import Annotation, Report
from jcpb_yolo.labels.formats import geojson
from jcpb_yolo.labels.formats.documents import Node
from jcpb_yolo.labels.formats.label_file import LabelFile

NAME = "a vector file"
SUFFIXES = (".gpkg", ".shp", ".fgb", ".kml", ".gml", ".mif", ".sqlite", ".geojsonl", ".parquet", ".geoparquet")


def recognises(file: LabelFile) -> bool:
    return True


def read(file: LabelFile, report: Report) -> list[Annotation]:
    import shapely

    from jcpb_yolo.labels.vectors import read_vector

    layer = read_vector(file.path)
    fields = {name: column.tolist() for name, column in layer.fields.items()}
    features = []
    for index, text in enumerate(shapely.to_geojson(layer.in_crs("OGC:CRS84"))):
        # An empty number is NaN, which equals nothing.
        properties = {name: own[index] for name, own in fields.items() if own[index] == own[index]}
        feature = {"geometry": text and json.loads(text), "properties": properties}
        features.append(Node(feature, f"{file.path}: feature {index + 1}"))
    return [geojson.read_features(features, "OGC:CRS84", file, report)]
