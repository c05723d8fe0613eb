"""The client that `@modelcontextprotocol/conformance` runs: `conformance_client.py URL`."""

import asyncio
import contextlib
import json
import os
import socket
import sys
import threading
import urllib.request

from mcp.client.auth.extensions.client_credentials import SignedJWTParameters
from mcp.client.oauth import BrowserAuth, ClientCredentialsAuth

from treadle import TreadleError
from treadle.mcp import Elicited, Host, McpServer

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
SIGN_INS = 2  # how often the person that we play agrees to sign in


def browse(url):
    threading.Thread(target=urllib.request.urlopen, args=(url,), daemon=True).start()


class Person(Host):
    """Accepts each form as it stands."""

    async def elicit(self, question, ctx):
        return Elicited("accept")


async def issuer_of(url):
    """A user would copy it from the service's documentation."""
    return (await BrowserAuth("x").for_server(url).discover()).authorization_server.issuer


async def entry_for(url):
    oauth = {"clientId": CONTEXT.get("client_id"), "clientSecret": CONTEXT.get("client_secret")}
    if SCENARIO == "auth/basic-cimd":
        with socket.create_server(("127.0.0.1", 0)) as free:
            oauth["callbackPort"] = free.getsockname()[1]
        oauth["clientMetadataUrl"] = "https://conformance-test.local/client-metadata.json"
    if "client-credentials" in SCENARIO:
        oauth |= {"grant": "client_credentials", "issuer": await issuer_of(url)}
    if "idp_id_token" in CONTEXT:
        oauth["issuer"] = await issuer_of(url)
        oauth["identityProvider"] = {
            "tokenEndpoint": CONTEXT["idp_token_endpoint"],
            "idToken": CONTEXT["idp_id_token"],
            "clientId": CONTEXT["idp_client_id"],
        }
    return {"type": "http", "url": url, "oauth": {k: v for k, v in oauth.items() if v}}


async def signed_auth(url):
    """What a program passes as `auth` to sign in with a private key."""
    if not (key := CONTEXT.get("private_key_pem")):
        return None
    client = CONTEXT["client_id"]
    signer = SignedJWTParameters(
        issuer=client,
        subject=client,
        signing_key=key,
        signing_algorithm=CONTEXT["signing_algorithm"],
    )
    return ClientCredentialsAuth(
        url,
        issuer=await issuer_of(url),
        client_id=client,
        scopes=[],
        assertion_provider=signer.create_assertion_provider(),
    )


async def use(server):
    server.start()
    await server.wait()
    if server.state == "ready":
        for tool in server.listing.tools:
            await server.call_tool(tool.name, dict.fromkeys(tool.schema["properties"], 2))


async def main(url):
    server = McpServer(
        "conformance", await entry_for(url), auth=await signed_auth(url), host=Person()
    )
    async with contextlib.aclosing(server):
        for left in range(SIGN_INS, -1, -1):
            try:
                await use(server)
            except TreadleError as error:
                print(error, file=sys.stderr)
            if server.state != "needs_login" or not left:
                break
            await server.login(browse)
        return server.problem or None


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[-1])))
