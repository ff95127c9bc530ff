name: "@skyloop/loop"
description: Send frames to Label Studio, exclude them, take more from around them, or find look-alikes
version: 1.0.0
fiftyone:
  version: "*"
operators:
  - send_to_label_studio
  - exclude_frames
  - take_more_frames
  - more_like_this
