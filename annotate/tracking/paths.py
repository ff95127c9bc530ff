"""Turning what followers saw into one box per frame, with a confidence."""

from dataclasses import dataclass, field

import numpy as np

from datatools.boxes import Array, cxcywh_to_xyxy, iou

# Below this confidence, a frame is in doubt and a keyframe is asked for.
SURE = 0.5
_SAME_OBJECT_IOU = 0.25
_BRIDGED_FRAMES = 8
_UNCONFIRMED = 0.9


@dataclass
class Path:
    """A follower's way from a keyframe, frame by frame. Row 0 is the keyframe's own box."""

    xyxy: list[Array]
    likeness: list[float] = field(default_factory=lambda: [1.0])

    def padded(self, length: int) -> tuple[Array, Array]:
        """Exactly `length` boxes and their likeness, which is 0 past the path's end."""
        rows = np.minimum(np.arange(length), len(self.xyxy) - 1)
        return np.array(self.xyxy)[rows], np.array(self.likeness)[rows] * (np.arange(length) < len(self.xyxy))


def _pose(xyxy: Array) -> Array:
    """Centre and log size, in which boxes can be blended."""
    return np.hstack([(xyxy[:, :2] + xyxy[:, 2:]) / 2, np.log(np.maximum(xyxy[:, 2:] - xyxy[:, :2], 1e-3))])


def _box(pose: Array) -> Array:
    return cxcywh_to_xyxy(np.hstack([pose[:, :2], np.exp(pose[:, 2:])]))


def _trust(likeness: Array) -> Array:
    """Each weak match may have been a change of object, so it lowers the trust in all that follows."""
    doubt = np.where(likeness > 0, 0.25 * np.maximum(0.72 - likeness, 0), 0.05)
    return np.exp(-np.cumsum(doubt))


def _bridged(pose: Array, confidence: Array) -> tuple[Array, Array]:
    """Fill short gaps along a straight line."""
    seen, frames = np.flatnonzero(confidence > 0), np.arange(len(pose))
    after = np.searchsorted(seen, frames).clip(max=len(seen) - 1)
    short = (confidence == 0) & (seen[after] > frames) & (seen[after] - seen[after - 1] <= _BRIDGED_FRAMES + 1)
    for column in pose.T:
        column[short] = np.interp(frames[short], seen, column[seen])
    confidence[short] = 0.8 * np.minimum(confidence[seen[after]], confidence[seen[after - 1]])[short]
    return _box(pose), confidence


def one_way(path: Path, length: int) -> tuple[Array, Array]:
    """Boxes and confidence along a path that no second keyframe confirms. Confidence 0 means no box."""
    xyxy, likeness = path.padded(length)
    return _bridged(_pose(xyxy), _UNCONFIRMED * _trust(likeness) * (likeness > 0))


def agreement(forward: Path, backward: Path, length: int) -> float:
    """The share of frames in which two paths between the same keyframes are on one object."""
    (ahead, seen_ahead), (back, seen_back) = forward.padded(length), backward.padded(length)
    return float(((iou(ahead, back[::-1]) > _SAME_OBJECT_IOU) & (seen_ahead > 0) & (seen_back[::-1] > 0)).mean())


def both_ways(forward: Path, backward: Path, length: int) -> tuple[Array, Array]:
    """Boxes and confidence from one keyframe to the next, both included."""
    (ahead, seen_ahead), (back, seen_back) = forward.padded(length), backward.padded(length)
    trusts = [_trust(seen_ahead), _trust(seen_back)[::-1]]
    back, seen_back, share = back[::-1], seen_back[::-1], np.linspace(0, 1, length)[:, None]
    poses = [_pose(ahead), _pose(back)]
    together = (iou(ahead, back) > _SAME_OBJECT_IOU) & (seen_ahead > 0) & (seen_back > 0)
    # A path that has met the other one was on the right object up to there.
    if len(met := np.flatnonzero(together)):
        trusts[0], trusts[1] = (
            np.minimum(trust / trust[end], 1) for trust, end in zip(trusts, met[[-1, 0]], strict=True)
        )
        # Its drift in place and size is then known too, and is taken out evenly.
        for pose, other, frames, end in (
            (poses[0], poses[1].copy(), share, met[-1]),
            (poses[1], poses[0].copy(), 1 - share, met[0]),
        ):
            pose += (other[end] - pose[end]) * frames
    ours, theirs = trusts[0] * (seen_ahead > 0), trusts[1] * (seen_back > 0)
    # Where they part, the frames up to some point are the forward path's, and the rest the backward one's.
    lead = ours - theirs + 0.01 * (0.5 - share[:, 0])
    early = np.arange(length) <= np.argmax(np.cumsum(lead))
    use_ahead = (early & (ours > 0)) | (theirs == 0)
    pose = np.where(use_ahead[:, None], *poses)
    confidence = np.where(use_ahead, ours, theirs)
    if not len(met):
        confidence *= _UNCONFIRMED - 0.6 * np.minimum(ours, theirs)
    pose[together] = (poses[0] + share * (poses[1] - poses[0]))[together]
    confidence[together] = 0.7 + 0.3 * iou(ahead, back)[together]
    return _bridged(pose, confidence)
