"""How the usual tools find a command's proxy."""


def proxy_variables(port: int, environment: dict[str, str]) -> dict[str, str]:
    """What sends the usual tools to the proxy, but not for the command's own servers."""
    url = f"http://127.0.0.1:{port}"
    # Not a socks5:// URL, at which some clients fail even before they make a request.
    standard = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), url)
    standard["no_proxy"] = "localhost,.localhost,127.0.0.1,::1,0.0.0.0"
    variables = standard | {name.upper(): value for name, value in standard.items()}
    variables |= {"YARN_HTTP_PROXY": url, "YARN_HTTPS_PROXY": url, "NODE_USE_ENV_PROXY": "1"}
    own = ("npm_config_proxy", "npm_config_https_proxy", "pip_proxy", "cargo_http_proxy")
    variables |= {name: url for name in environment if name.lower() in own}
    # Java reads no variable but JAVA_TOOL_OPTIONS, which it announces in every program's output.
    java = [f"-D{s}.proxyHost=127.0.0.1 -D{s}.proxyPort={port}" for s in ("http", "https")]
    java.append("-Daether.connector.http.useSystemProperties=true")  # for Maven 3.9
    for name in ("MAVEN_OPTS", "GRADLE_OPTS", "SBT_OPTS", "ANT_OPTS"):
        variables[name] = " ".join([environment.get(name, ""), *java]).strip()
    return variables
