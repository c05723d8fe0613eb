import datetime
import ssl
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.llm.loopback import Heard, Server
from tests.llm.vendors import Vendor
from treadle.llm import ProviderConfig, connect, retry


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def vendor(server, monkeypatch, dead_url):
    """Starts a simulated vendor, and sets its variables. `.connect()` gives its provider."""

    def start(name, *model):
        simulated = Vendor(name, *model)
        server.play(simulated)
        monkeypatch.setenv("HTTPS_PROXY", dead_url)  # a route that went astray stays on loopback
        simulated.settings = simulated.set_up(server.url, monkeypatch.setenv)
        providers = {name: ProviderConfig(**each) for name, each in simulated.settings.items()}
        simulated.providers = providers
        simulated.connect = lambda spec=simulated.spec, **more: connect(
            spec, providers=providers, **more
        )
        return simulated

    return start


@pytest.fixture
def heard():
    return Heard()


@pytest.fixture(autouse=True)
def quick_backoff(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT", 0.001)


@pytest.fixture
def authority(tmp_path):
    """A self-signed certificate for this machine and for model.invalid, and a server's context."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    hosts = [x509.DNSName("model.invalid"), x509.IPAddress(ip_address("127.0.0.1"))]
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (tmp_path / "ca.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    (tmp_path / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    return str(tmp_path / "ca.pem"), context
