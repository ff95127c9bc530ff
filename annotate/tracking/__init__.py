"""Following objects through a video, from a few keyframes."""
