"""The options with which the controller reaches Prometheus."""

import errno
import json
import re
import ssl
from collections.abc import Sequence
from typing import Any

import click

from memslope.cli.options import option, together
from memslope.encoding import find_encoding
from memslope.kube.controller.prometheus import StrictPrometheus, any_of
from memslope.web.query_api import QueryApi, QueryError, basic_auth

_TIMEOUT = 20.0
_MAX_SECRET_BYTES = 65536


def _matcher(text: str) -> str:
    if not (match := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", text, re.ASCII)):
        raise ValueError(f"{text!r} is not LABEL=VALUE")
    return f"{match[1]}={json.dumps(match[2], ensure_ascii=False)}"


def _header(text: str) -> str:
    if not re.fullmatch(r"[!-9;-~]+", text):
        raise ValueError(f"{text!r} cannot be part of an HTTP header")
    return text


prometheus_options = together(
    option("--prometheus-url", required=True, metavar="URL", help="Prometheus, Thanos or Mimir, without /api/v1."),
    option("--prometheus-token-file", metavar="FILE", help="A bearer token. It is read again for each query."),
    option("--prometheus-username", metavar="NAME", help="The user name for basic authentication."),
    option("--prometheus-password-file", metavar="FILE", help="The password of --prometheus-username."),
    option("--prometheus-ca-file", metavar="FILE", help="The CA certificates to trust, in place of the system's."),
    option("--prometheus-tenant", type=_header, metavar="ID", help="The tenant to query."),
    option("--prometheus-tenant-header", type=_header, default="X-Scope-OrgID", metavar="NAME", help="Its header."),
    option("--prometheus-label", type=_matcher, multiple=True, metavar="LABEL=VALUE", help="Read only such series."),
)


def open_prometheus(values: dict[str, Any], namespaces: Sequence[str] = ()) -> StrictPrometheus:
    """A client made from the options' values. Its queries see only these namespaces, if any are given."""
    token, user, password = (values[f"prometheus_{name}"] for name in ("token_file", "username", "password_file"))
    ca_file, tenant = values["prometheus_ca_file"], values["prometheus_tenant"]
    if bool(user) != bool(password):
        raise click.UsageError("--prometheus-username and --prometheus-password-file go together")
    if token and user:
        raise click.UsageError("give Prometheus a token or a password, not both")

    def headers() -> dict[str, str]:
        sent = {values["prometheus_tenant_header"]: tenant} if tenant else {}
        if token:
            sent["Authorization"] = f"Bearer {_read_secret(token).strip()}"
        elif user:
            sent["Authorization"] = basic_auth(user, _read_secret(password))
        return sent

    try:
        headers()
        tls = ssl.create_default_context(cafile=ca_file) if ca_file else None
        matchers = [*values["prometheus_label"], *([any_of("namespace", namespaces)] if namespaces else [])]
        return StrictPrometheus(QueryApi(values["prometheus_url"], headers, _TIMEOUT, tls), matchers)
    except ssl.SSLError:
        raise click.UsageError(f"{ca_file} holds no certificate in PEM form") from None
    except OSError as error:
        raise click.UsageError(f"cannot read {error.filename or ca_file}: {error.strerror}") from None
    except QueryError as error:
        raise click.UsageError(f"--prometheus-url: {error}") from None


def _read_secret(path: str) -> str:
    with open(path, "rb") as file:
        raw = file.read(_MAX_SECRET_BYTES + 1)
    if len(raw) > _MAX_SECRET_BYTES:
        raise OSError(errno.EFBIG, "it is larger than 64 KiB", path)
    if not (text := raw.decode(find_encoding(raw), "replace").strip("\r\n")):
        raise OSError(errno.ENODATA, "it is empty", path)
    return text
