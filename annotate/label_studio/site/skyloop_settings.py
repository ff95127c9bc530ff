"""Django settings for our Label Studio. They run in the server's own environment, not in Skyloop's."""

# isort: off
# The second import asks Django for settings while this module is still loading, so the first must be in place.
from core.settings.base import *  # noqa: F403
from label_studio.core.settings.label_studio import *  # noqa: F403
from label_studio.core.settings.label_studio import MIDDLEWARE

MIDDLEWARE.insert(0, "skyloop_site.local_only")
ROOT_URLCONF = "skyloop_site"
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
CORS_ALLOW_ALL_ORIGINS = False
