"""What an installer needs to reach its registry: name lookup, certificates, proxies and indexes, but no credential."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from rolebus.errors import UsageError

# Without them, these clients retry for minutes.
OFFLINE = {"CARGO_NET_OFFLINE": "true", "npm_config_offline": "true", "GOPROXY": "off", "RUSTUP_AUTO_INSTALL": "0"}
NETWORK_FILES = (
    *(Path("/etc", name) for name in ("resolv.conf", "host.conf", "gai.conf", "services", "protocols")),
    *(Path("/etc", name) for name in ("ssl/cert.pem", "ssl/ca-bundle.pem", "ca-certificates", "crypto-policies")),
    *(Path("/etc/pki", name) for name in ("ca-trust", "tls/certs", "tls/cert.pem", "tls/openssl.cnf")),
    Path("/var/lib/ca-certificates"),
)
_ADDRESSES = re.compile(
    r"(HTTPS?|ALL|NO)_PROXY|PIP_((EXTRA_)?INDEX_URL|PROXY|TRUSTED_HOST)|UV_((EXTRA_)?INDEX_URL|(DEFAULT_)?INDEX)"
    r"|NPM_CONFIG_(REGISTRY|(HTTPS_|NO)?PROXY)|(YARN|COREPACK_NPM)_REGISTRY|CARGO_(HTTP_PROXY|REGISTRIES_\w+_INDEX)"
    r"|GO((NO)?PROXY|(NO)?SUMDB|PRIVATE)",
    re.IGNORECASE,
)
_CERTIFICATES = re.compile(
    r"(NIX_)?SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|PIP_CERT|NODE_EXTRA_CA_CERTS|NPM_CONFIG_CAFILE"
    r"|(CARGO_HTTP|GIT_SSL)_CAINFO",
    re.IGNORECASE,
)
_CERTIFICATE = re.compile(rb"-----BEGIN [A-Z ]*CERTIFICATE-----[^-]+-----END [A-Z ]*CERTIFICATE-----")
# Not parsed as a URL: a proxy may lack its scheme, and a password may hold a slash. "/@" starts an npm scope.
LOGIN = re.compile(r"(?<!/)@")


def network_variables(overrides: Mapping[str, str], folder: Path) -> dict[str, str]:
    """The user's proxies, indexes and certificates. The certificates are copied to `folder`."""
    variables = {name: value for name, value in {**os.environ, **overrides}.items() if _ADDRESSES.fullmatch(name)}
    for name, value in variables.items():
        if LOGIN.search(value):
            raise UsageError(
                f"{name} holds a user name or password, which the code in the sandbox could read. "
                "Unset it, or set it to an address that needs no login."
            )
    for name, value in os.environ.items():
        if value and _CERTIFICATES.fullmatch(name):
            for source in filter(None, value.split(os.pathsep)):
                _copy_certificates(Path(source), folder / name)
            variables[name] = str(folder / name)
    return variables


def _copy_certificates(source: Path, target: Path) -> None:
    """Copies, because a private key can be in the same file or folder. The client reports what is missing."""
    pairs = [(source, target)]
    with contextlib.suppress(OSError):
        pairs = [(file, target / file.name) for file in source.iterdir()]
        target.mkdir(exist_ok=True)
    for file, copy in pairs:
        with contextlib.suppress(OSError):
            if file.is_file() and (found := _CERTIFICATE.findall(file.read_bytes())):
                copy.write_bytes(b"\n".join([*found, b""]))
