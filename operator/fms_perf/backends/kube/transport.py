"""The connection to an API server, with the proxy and the certificate authorities that kubectl would use."""

import ssl
import warnings
from typing import TYPE_CHECKING
from urllib.parse import unquote

import requests.utils
import urllib3

from fms_perf.clients import web
from fms_perf.errors import UsageError

if TYPE_CHECKING:
    from kubernetes.client import Configuration

_CONNECTIONS = 2048
"""Every followed log holds one."""


def set_proxy(configuration: Configuration, proxy_url: str | None) -> None:
    """The kubeconfig's `proxy-url` comes before HTTPS_PROXY and NO_PROXY. Its password goes into a header."""
    server = configuration.host
    if not proxy_url and not web.is_loopback(server):
        proxy_url = requests.utils.get_environ_proxies(server).get(server.partition(":")[0])
    configuration.proxy = configuration.no_proxy = None
    if not proxy_url:
        return
    try:
        proxy = urllib3.util.parse_url(proxy_url if "://" in proxy_url else f"http://{proxy_url}")
    except urllib3.exceptions.LocationParseError:  # its message would show the password
        raise UsageError("The address of the cluster's proxy is not valid. Check proxy-url and HTTPS_PROXY.") from None
    if proxy.scheme not in ("http", "https"):
        raise UsageError(f"The cluster's proxy speaks {proxy.scheme}, and fms-perf needs an HTTP or HTTPS proxy.")
    configuration.proxy = proxy._replace(auth=None).url
    if proxy.auth:
        user, _, password = proxy.auth.partition(":")
        configuration.proxy_headers = {"Proxy-Authorization": web.basic(unquote(user), unquote(password))}


def pool(configuration: Configuration) -> urllib3.PoolManager:
    """If the kubeconfig names no authority, the system's are trusted, or those of SSL_CERT_FILE and SSL_CERT_DIR."""
    context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13 would refuse the certificates of many clusters
    if not configuration.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        warnings.filterwarnings("ignore", category=urllib3.exceptions.InsecureRequestWarning)
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    options = {
        "maxsize": _CONNECTIONS,
        "ssl_context": context,
        "cert_reqs": context.verify_mode,
        "server_hostname": configuration.tls_server_name,
    }
    if not configuration.proxy:
        return urllib3.PoolManager(**options)
    return urllib3.ProxyManager(
        configuration.proxy,
        proxy_headers=configuration.proxy_headers,
        proxy_ssl_context=ssl.create_default_context() if configuration.proxy.startswith("https") else None,
        **options,
    )
