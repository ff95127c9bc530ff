"""The few Caffe messages that we write, declared here so that no protobuf compiler is needed."""

from typing import Any

import cv2
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from datatools.boxes import Array, Boxes
from datatools.images import encode_image, read_image

# Fields are numbered from 1, in this order. A star marks a repeated field.
_MESSAGES = {
    "Datum": "channels:int32 height:int32 width:int32 data:bytes label:int32 float_data:float* encoded:bool",
    "NormalizedBBox": "xmin:float ymin:float xmax:float ymax:float label:int32 difficult:bool",
    "Annotation": "instance_id:int32 bbox:NormalizedBBox",
    "AnnotationGroup": "group_label:int32 annotation:Annotation*",
    "AnnotatedDatum": "datum:Datum type:int32 annotation_group:AnnotationGroup*",
    "BlobProto": "num:int32 channels:int32 height:int32 width:int32 data:float*",
}


def _build_messages() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto", package="caffe", syntax="proto2")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, entry in enumerate(fields.split(), 1):
            field_name, kind = entry.rstrip("*").split(":")
            label = field.LABEL_REPEATED if entry.endswith("*") else field.LABEL_OPTIONAL
            added = message.field.add(name=field_name, number=number, label=label)
            if kind in _MESSAGES:
                added.type, added.type_name = field.TYPE_MESSAGE, f".caffe.{kind}"
            else:
                added.type = getattr(field, f"TYPE_{kind.upper()}")
            if (name, field_name) == ("BlobProto", "data"):
                added.options.packed = True
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"caffe.{name}")) for name in _MESSAGES}


_CLASSES = _build_messages()
Datum, AnnotatedDatum, BlobProto = (_CLASSES[name] for name in ("Datum", "AnnotatedDatum", "BlobProto"))


def planar_bytes(pixels: Array) -> bytes:
    """HWC or HW pixels as CHW bytes."""
    return pixels.tobytes() if pixels.ndim == 2 else b"".join(cv2.split(pixels))


def from_planar(chw: Array) -> Array:
    return chw[0] if len(chw) == 1 else cv2.merge(list(chw))


def make_datum(pixels: Array, label: int, encoding: str) -> Any:
    if encoding != "raw":
        return Datum(data=encode_image(pixels, lossless=encoding == "png"), label=label, encoded=True)
    channels = 1 if pixels.ndim == 2 else 3
    return Datum(
        channels=channels,
        height=pixels.shape[0],
        width=pixels.shape[1],
        data=planar_bytes(pixels),
        label=label,
        encoded=False,
    )


def datum_pixels(datum: Any, *, grey: bool = False) -> Array:
    """HWC BGR or HW pixels. `grey` applies to an encoded Datum, which does not say what it holds."""
    if datum.encoded:
        return read_image(datum.data, grey=grey)
    values = np.frombuffer(datum.data, np.uint8) if datum.data else np.clip(datum.float_data, 0, 255).astype(np.uint8)
    return from_planar(values.reshape(datum.channels, datum.height, datum.width))


def annotate(datum: Any, boxes: Boxes, size: int) -> Any:
    """SSD's record. Its label 0 is the background, so classes count from 1."""
    annotated = AnnotatedDatum(datum=datum, type=0)
    for class_id in np.unique(boxes.class_id).tolist():
        group = annotated.annotation_group.add(group_label=class_id + 1)
        for instance, row in enumerate(np.flatnonzero(boxes.class_id == class_id).tolist()):
            box = group.annotation.add(instance_id=instance).bbox
            box.xmin, box.ymin, box.xmax, box.ymax = boxes.xyxy[row] / size
            box.difficult = bool(boxes.ignored[row])
    return annotated


def annotated_boxes(annotated: Any) -> Boxes:
    """Boxes from 0 to 1, with class ids from 0."""
    rows = [(item.bbox, group.group_label - 1) for group in annotated.annotation_group for item in group.annotation]
    ignore = [box.difficult for box, _ in rows]
    xyxy = [(box.xmin, box.ymin, box.xmax, box.ymax) for box, _ in rows]
    return Boxes(xyxy, [label for _, label in rows], ignore=ignore if any(ignore) else None)
