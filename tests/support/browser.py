"""A headless Chromium or Firefox, driven by Selenium."""

import os
import shutil
import socket
from contextlib import contextmanager

import pytest
from selenium import webdriver

FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
)
FIREFOX_PREFERENCES = {
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.safebrowsing.downloads.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.allow_bypass": False,
    "network.proxy.failover_direct": False,
    "network.trr.mode": 5,  # No DNS over HTTPS.
    "toolkit.telemetry.enabled": False,
}
OFFLINE = {"SE_OFFLINE": "true", "SE_AVOID_STATS": "true"}
"""Keeps Selenium Manager from downloading or reporting anything."""


@contextmanager
def chromium(width=1100, height=800):
    """A WebDriver with a fresh profile, which reaches only loopback. Skips if there is none."""
    binary = shutil.which("chromium") or shutil.which("chromium-browser")
    driver = shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs chromium and chromedriver on PATH (Debian: chromium, chromium-driver)")
    os.environ.update(OFFLINE)
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in (*FLAGS, f"--window-size={width},{height}"):
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root without it.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@contextmanager
def firefox(preferences):
    """As `chromium`, with these preferences besides."""
    binary = shutil.which("firefox-esr") or shutil.which("firefox")
    driver = shutil.which("geckodriver")
    if not (binary and driver):
        pytest.skip("needs firefox and geckodriver on PATH (docs/guides/page.md says from where)")
    os.environ.update(OFFLINE)
    options = webdriver.FirefoxOptions()
    options.binary_location = binary
    options.add_argument("--headless")
    # Whatever is not for loopback goes to a proxy whose port is held but never listens.
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        host, port = dead.getsockname()
        proxy = {"network.proxy.type": 1}
        for scheme in ("http", "ssl"):
            proxy |= {f"network.proxy.{scheme}": host, f"network.proxy.{scheme}_port": port}
        for name, value in (FIREFOX_PREFERENCES | proxy | preferences).items():
            options.set_preference(name, value)
        with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
            yield browser


def console_errors(browser):
    """Chromium's script errors, failed loads and policy violations since the last call."""
    return [entry["message"] for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]


def run_script(browser, body, *arguments):
    """What the body of an async JavaScript function returns, given `arguments` as `args`."""
    return browser.execute_script(
        f"return (async (...args) => {{{body}}})(...arguments)", *arguments
    )
