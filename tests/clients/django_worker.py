"""A Django worker with sessions, a rate limit and a lock in its cache. Takes PORT and CACHE."""

import sys
from wsgiref.simple_server import WSGIRequestHandler, make_server

from django.conf import settings
from django.core.cache import cache
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path

BACKEND = "django.core.cache.backends.memcached.PyMemcacheCache"
LIMIT = 20


def log_in(request):
    request.session["is_in"] = True
    return HttpResponse()


def log_out(request):
    request.session.flush()
    return HttpResponse()


def account(request):
    return HttpResponse(status=200 if request.session.get("is_in") else 403)


def limited(_request, name):
    cache.add(f"limit:{name}", 0, 600)
    return HttpResponse(status=200 if cache.incr(f"limit:{name}") <= LIMIT else 429)


def lock(_request):
    return HttpResponse(status=200 if cache.add("lock", 1, 600) else 409)


def unlock(_request):
    return HttpResponse(status=200 if cache.delete("lock") else 409)


urlpatterns = [path(view.__name__, view) for view in (log_in, log_out, account, lock, unlock)]
urlpatterns.append(path("limited/<name>", limited))


class Quiet(WSGIRequestHandler):
    def log_request(self, *_):
        pass


if __name__ == "__main__":
    settings.configure(
        SECRET_KEY="only for this test",
        ALLOWED_HOSTS=["*"],
        ROOT_URLCONF=__name__,
        MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
        SESSION_ENGINE="django.contrib.sessions.backends.cache",
        CACHES={"default": {"BACKEND": BACKEND, "LOCATION": sys.argv[2]}},
    )
    port, application = int(sys.argv[1]), get_wsgi_application()
    make_server("127.0.0.1", port, application, handler_class=Quiet).serve_forever()
