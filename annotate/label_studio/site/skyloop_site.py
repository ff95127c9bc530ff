"""What we add to Label Studio's site: a login link, and no traffic to the outside."""

import hmac
import os
from collections.abc import Callable
from typing import Any

from core.urls import urlpatterns as stock_patterns
from django.http import HttpResponse, HttpResponseForbidden, HttpResponseNotFound
from django.shortcuts import redirect
from django.urls import path
from users.functions import login
from users.models import User


def local_only(respond: Callable[[Any], HttpResponse]) -> Callable[[Any], HttpResponse]:
    def middleware(request: Any) -> HttpResponse:
        response = respond(request)
        if response.get("Content-Type", "").startswith("text/html"):
            response["Content-Security-Policy"] = os.environ["SKYLOOP_POLICY"]
        return response

    return middleware


def enter(request: Any) -> HttpResponse:
    if not hmac.compare_digest(request.GET.get("key", "").encode(), os.environ["SKYLOOP_LOGIN_KEY"].encode()):
        return HttpResponseForbidden("This link is not valid. Run `skyloop label` for the right one.")
    login(
        request,
        User.objects.get(email=os.environ["LABEL_STUDIO_USERNAME"]),
        backend="django.contrib.auth.backends.ModelBackend",
    )
    return redirect("/projects/" + request.GET.get("next", ""))


# The stock view of the tips fetches them from GitHub.
urlpatterns = [
    path("skyloop/enter", enter),
    path("heidi-tips/", lambda request: HttpResponseNotFound()),
    *stock_patterns,
]
