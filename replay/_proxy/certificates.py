"""The proxy's certificate authority, which lasts as long as the process.

Its key is never written anywhere, and only the children are told to trust it.
"""

import atexit
import os
import secrets
import shutil
import ssl
import tempfile
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

_PEM = serialization.Encoding.PEM
_VALID_FOR = timedelta(days=90)
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=True,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


class Authority:
    """The signer of a certificate for each host, with the files that make a child trust it."""

    def __init__(self) -> None:
        self.system_roots = ssl.get_default_verify_paths().cafile or certifi.where()
        self.folder = Path(tempfile.mkdtemp(prefix="replay-proxy-"))
        atexit.register(self._remove_folder, os.getpid())
        # `clock=True` may have put this process's clock back, but not that of the children.
        self._now = datetime.fromtimestamp(self.folder.stat().st_mtime, UTC)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._host_key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"replay proxy {secrets.token_hex(4)}")
        self._certificate = self._sign(
            self._start(self._name, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_SIGNS_CERTIFICATES, critical=True)
        )
        self._bundles: dict[bytes, str] = {}
        self._contexts: dict[str, ssl.SSLContext] = {}
        self._lock = threading.Lock()

    def bundle(self, roots: str | None) -> str:
        """Return the path of a file with this authority's certificate and those in `roots`."""
        others = b""
        if roots:
            with suppress(OSError):  # The child could not have read it either.
                others = Path(roots).read_bytes()
        with self._lock:
            if others not in self._bundles:
                path = self.folder / f"roots-{len(self._bundles)}.pem"
                path.write_bytes(self._certificate + others)
                self._bundles[others] = str(path)
            return self._bundles[others]

    def context(self, host: str) -> ssl.SSLContext:
        """Return the TLS context of a server that passes for `host`."""
        with self._lock:
            if host not in self._contexts:
                self._contexts[host] = self._new_context(host)
            return self._contexts[host]

    def _new_context(self, host: str) -> ssl.SSLContext:
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for_servers = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        certificate = self._sign(
            self._start(_name("replay proxy"), self._host_key)
            .add_extension(x509.SubjectAlternativeName([_alternative_name(host)]), critical=False)
            .add_extension(issuer, critical=False)
            .add_extension(for_servers, critical=False)
        )
        # The `ssl` module reads a key only from a file, so the host's is there briefly, encrypted.
        password = secrets.token_hex(32).encode()
        encryption = serialization.BestAvailableEncryption(password)
        key = self._host_key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, encryption)
        path = self.folder / "host.pem"
        path.write_bytes(certificate + key)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(path, password=password)
        finally:
            path.unlink()
        context.set_alpn_protocols(["http/1.1"])
        context.num_tickets = 0
        return context

    def _start(self, name: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        identifier = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        return (
            x509.CertificateBuilder()
            .subject_name(name)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(self._now - timedelta(days=1))
            .not_valid_after(self._now + _VALID_FOR)
            .add_extension(identifier, critical=False)
        )

    def _sign(self, builder: x509.CertificateBuilder) -> bytes:
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)

    def _remove_folder(self, owner: int) -> None:
        if os.getpid() == owner:  # A forked child inherits the exit handlers.
            shutil.rmtree(self.folder, ignore_errors=True)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host.rstrip("."))
