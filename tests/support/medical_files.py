"""DICOM files and PLUS sequences, written from generated frames."""

import io
import zlib

import av
import numpy as np
import pydicom
from PIL import Image
from pydicom import encaps, uid
from pydicom.dataset import Dataset, FileMetaDataset
from scipy.spatial.transform import Rotation

from sonoguide.sensors import rotations

PATIENT = "Doe^Jane"


def dicom(
    pictures, photometric="MONOCHROME2", syntax=uid.ExplicitVRLittleEndian, bits=8, encoded=None, fragments=1, **tags
):
    """`encoded` holds the frames, or the video, that pydicom cannot compress itself."""
    data = Dataset()
    data.file_meta = FileMetaDataset()
    data.SOPClassUID = uid.UltrasoundMultiFrameImageStorage
    data.SOPInstanceUID = "1.2.3"
    data.PatientName = PATIENT
    data.set_pixel_data(np.stack(pictures) if len(pictures) > 1 else pictures[0], photometric, bits)
    for name, value in tags.items():
        setattr(data, name, value)
    if encoded:
        data.PixelData = encaps.encapsulate(encoded, fragments, has_bot=fragments == 1)
        data["PixelData"].VR = "OB"
    elif syntax.is_compressed:
        data.compress(syntax)
    data.file_meta.TransferSyntaxUID = syntax
    pydicom.dcmwrite(file := io.BytesIO(), data, enforce_file_format=True)
    return file.getvalue()


def region(box, cm_per_pixel, spatial_format=1, data_type=1, cm_down=None):
    """With no `cm_per_pixel`, it has no units."""
    item = Dataset()
    item.RegionSpatialFormat = spatial_format
    item.RegionDataType = data_type
    item.PhysicalUnitsXDirection = item.PhysicalUnitsYDirection = 3 if cm_per_pixel else 0
    item.RegionLocationMinX0, item.RegionLocationMinY0, item.RegionLocationMaxX1, item.RegionLocationMaxY1 = box
    item.PhysicalDeltaX = cm_per_pixel or 0
    item.PhysicalDeltaY = cm_down or cm_per_pixel or 0
    return item


def nested(**tags):
    """A sequence of one item."""
    item = Dataset()
    item.update(tags)
    return [item]


def structured_report(kind=uid.ComprehensiveSRStorage, syntax=uid.ExplicitVRLittleEndian, **tags):
    data = Dataset()
    data.update(tags)
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = syntax
    data.SOPClassUID = kind
    data.SOPInstanceUID = "1.2.3"
    data.PatientName = PATIENT
    pydicom.dcmwrite(file := io.BytesIO(), data, enforce_file_format=True)
    return file.getvalue()


def twelve_bit_jpeg(pixels):
    """An 8-bit JPEG with its quantisation steps made 16 times as large, and so its values too."""
    content = saved(pixels, "JPEG", quality=100)
    table = content.index(b"\xff\xdb")
    steps = bytes(16 * step for step in content[table + 5 : table + 69])
    rest = content[table + 69 :].replace(b"\xff\xc0\0\x0b\x08", b"\xff\xc1\0\x0b\x0c", 1)
    return content[: table + 5] + steps + rest


def saved(pixels, kind, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def lossless_jpeg(rgb):
    codec = av.CodecContext.create("ljpeg", "w")
    codec.height, codec.width, _ = rgb.shape
    codec.pix_fmt = "bgr24"
    return bytes(codec.encode(av.VideoFrame.from_ndarray(rgb, format="rgb24"))[0])


def plus(scan, kind="mha", *, deflated=True, marker=None, **fields):
    """`marker` turns the probe frame into that of a tracked marker, and is stated as PLUS states a calibration."""
    height, width = scan.frames[0].shape
    count = len(scan.frames)
    sign = " = " if kind == "mha" else ":="

    def transform(rotation, scale=1.0):
        matrix = np.eye(4)
        matrix[:3, :3] = rotation.as_matrix() * scale
        return " ".join(map(str, matrix.ravel()))

    if marker:
        fields["ImageToProbeTransform"] = transform(marker * rotations.from_degrees([90, 0, 0]), 0.08)
    for index in range(count):
        pose = Rotation.from_quat(scan.imu[scan.time_us(index) // 20_000, 1:], scalar_first=True)
        fields[f"Seq_Frame{index:04}_ProbeToTrackerTransform"] = transform(pose * marker.inv() if marker else pose)
        fields[f"Seq_Frame{index:04}_Timestamp"] = f"{345 + scan.time_us(index) / 1e6:.6f}"
    listed = "".join(f"{name}{sign}{value}\n" for name, value in fields.items())
    pixels = np.stack(scan.frames).tobytes()
    if kind == "mha":
        header = f"ObjectType = Image\nCompressedData = {deflated}\nDimSize = {width} {height} {count}\n"
        header += f"ElementType = MET_UCHAR\n{listed}ElementDataFile = LOCAL\n"
    else:
        header = f"NRRD0004\ntype: uint8\nsizes: {width} {height} {count}\nencoding: {'gz' if deflated else 'raw'}\n"
        header += f"{listed}\n"
    return header.encode() + (zlib.compress(pixels, 1, 15 if kind == "mha" else 31) if deflated else pixels)
