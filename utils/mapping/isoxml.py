"""A spray map as ISOXML task data (ISO 11783-10, version 4.3), which ISOBUS terminals read."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
import shapely

from weedling.utils.inference.options import RATE_UNITS
from weedling.utils.mapping.spray_map import CLEAN, OUTSIDE, SPRAY, STATUSES, SprayMap

VOLUME_PER_AREA = "0001"  # The data dictionary's identifier, in units of 0.01 mm³/m²
UNITS_PER_LITRE_A_HECTARE = 10_000
GRID_NAME = "GRD00001"


def task_data(
    grid: SprayMap, field: shapely.Geometry, name: str, rate: float, unit: str, version: str
) -> dict[str, bytes]:
    """The files of the TASKDATA folder. `field` is in metres, and `version` is ours.

    The grid is of type 1: a byte for each cell, southern row first, which is the code of its treatment zone.
    """
    root = Element(
        "ISO11783_TaskData",
        VersionMajor="4",
        VersionMinor="3",
        ManagementSoftwareManufacturer="Weedling",
        ManagementSoftwareVersion=version,
        DataTransferOrigin="1",
    )
    # Some terminals list a task only under its customer and farm.
    SubElement(root, "CTR", A="CTR1", B="Weedling")
    SubElement(root, "FRM", A="FRM1", B="Weedling", I="CTR1")
    partfield = SubElement(root, "PFD", A="PFD1", C=name, D=str(round(field.area)), E="CTR1", F="FRM1")
    for part in shapely.get_parts(grid.to_degrees(field)):
        polygon = SubElement(partfield, "PLN", A="1")
        for ring, kind in ((part.exterior, "1"), *((hole, "2") for hole in part.interiors)):
            line = SubElement(polygon, "LSG", A=kind)
            for longitude, latitude in ring.coords:
                SubElement(line, "PNT", A="2", C=f"{latitude:.9f}", D=f"{longitude:.9f}")
    SubElement(root, "PDT", A="PDT1", B="Spray")
    task = SubElement(root, "TSK", A="TSK1", B=name, C="CTR1", D="FRM1", E="PFD1", G="1")
    task.attrib |= {"H": str(CLEAN), "I": str(CLEAN), "J": str(OUTSIDE)}  # By default, without a position, and outside
    step = RATE_UNITS[unit] * UNITS_PER_LITRE_A_HECTARE
    for code, status in enumerate(STATUSES):
        zone = SubElement(task, "TZN", A=str(code), B=status)
        SubElement(zone, "PDV", A=VOLUME_PER_AREA, B=str(round(rate * step) * (code == SPRAY)), C="PDT1", E="VPN1")
    (west, south), (across, up) = grid.plane.to_degrees(grid.origin), grid.cell / grid.plane.metres_per_degree
    rows, columns = grid.status.shape
    places = {"A": f"{south:.9f}", "B": f"{west:.9f}", "C": _plain(up), "D": _plain(across)}
    SubElement(task, "GRD", places, E=str(columns), F=str(rows), G=GRID_NAME, H=str(grid.status.size), I="1")
    SubElement(root, "VPN", A="VPN1", B="0", C=f"{1 / step:.9f}".rstrip("0"), D="1", E=unit)
    indent(root)
    return {"TASKDATA.XML": tostring(root, "UTF-8", xml_declaration=True), f"{GRID_NAME}.bin": grid.status.tobytes()}


def _plain(number: float) -> str:
    """Without an exponent."""
    return np.format_float_positional(number, 12, fractional=False)
