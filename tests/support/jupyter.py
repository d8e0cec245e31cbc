"""A real JupyterLab on this machine's loopback, driven through Chromium or Firefox. The benchmarks use it too."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import nbformat

QUIET_BROWSER = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# No name resolves, so a view that needed a CDN would fail.
QUIET_BROWSER += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
QUIET_FIREFOX = {"network.dns.disabled": True, "network.proxy.type": 0}
# No news, update checks or extension listings, which would reach for the internet.
QUIET_SERVER = [
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]
EXPOSE_APP_OPTIONS = ["--expose-app-in-browser", "--JupyterNotebookApp.expose_app_in_browser=True"]
TIMEOUT_SECONDS = 120
# Several frames, because a reply can cause a layout, whose resize observer sends another request.
VIEWS_ARE_IDLE = """(state) => {
    state.idleFrameCount = document.querySelector(".caffelab[data-pending]") ? 0 : state.idleFrameCount + 1;
    return state.idleFrameCount > 3;
}"""

FRONT_END_PATHS = {"lab": "lab/workspaces/{}/tree", "notebook": "notebooks", "voila": "voila/render"}
# The styles are those of anywidget and of Playwright's add_style_tag. The next notebook must load its own.
CLOSE_NOTEBOOK = """async () => {
    const sessionContext = jupyterapp.shell.currentWidget.sessionContext;
    await sessionContext.shutdown();
    [...jupyterapp.shell.widgets("main")].forEach((widget) => widget.dispose());
    document.querySelectorAll("head > style[type='text/css']").forEach((style) => style.remove());
    delete globalThis.caffelabModules;
}"""


def wait_until(predicate, description):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not predicate():
        assert time.monotonic() < deadline, f"timed out waiting until {description}"
        time.sleep(0.05)


def find_browser(playwright):
    candidates = [
        os.environ.get("CAFFELAB_BROWSER"),
        *map(shutil.which, ("chromium", "chromium-browser", "google-chrome")),
    ]
    return next(
        (path for path in [*candidates, playwright.chromium.executable_path] if path and Path(path).exists()), None
    )


def launch_browser(playwright, name, **options):
    """Launch "chromium" or "firefox", or return None if it is not installed."""
    if name == "firefox":  # The moz-firefox channel drives a stock Firefox, through WebDriver BiDi.
        path = shutil.which("firefox-esr") or shutil.which("firefox")
        return path and playwright.firefox.launch(
            channel="moz-firefox", executable_path=path, firefox_user_prefs=QUIET_FIREFOX, **options
        )
    path = find_browser(playwright)
    return path and playwright.chromium.launch(executable_path=path, args=QUIET_BROWSER, **options)


def new_notebook(*cells):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    return nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)), metadata=kernel)


class Server:
    """With `reuses_page`, notebooks open in the same JupyterLab page, since loading one takes seconds.

    Each notebook still has a new kernel.
    """

    def __init__(self, directory, browser, url, token, reuses_page):
        self.directory, self.browser, self.url, self.token = directory, browser, url, token
        self.reuses_page, self._idle_pages = reuses_page, []
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # It loads all CA certificates.

    def call_api(self, path, method="GET"):
        request = urllib.request.Request(f"{self.url}/api/{path}?token={self.token}", method=method)
        with self._opener.open(request, timeout=30) as response:
            return json.loads(response.read() or "null")

    @contextmanager
    def notebook(self, *cells, name=None, dark=False, size=(1120, 1000), front="lab", needs_new_page=False):
        """Yield a page with a new notebook of `cells`, or with the existing notebook `name`.

        `front` is "lab", "notebook" for Notebook 7, or "voila". Only Voilà runs the cells itself.
        """
        if name is None:
            name = f"{secrets.token_hex(4)}.ipynb"
            nbformat.write(new_notebook(*cells), self.directory / name)
        viewport, is_reusable = {"width": size[0], "height": size[1]}, front == "lab" and self.reuses_page
        idle_page = self._idle_pages.pop() if is_reusable and self._idle_pages and not needs_new_page else None
        page = idle_page or self.browser.new_page(viewport=viewport)
        page.set_default_timeout(1000 * TIMEOUT_SECONDS)
        notebook = Notebook(page, self.directory / name)
        try:
            if idle_page:
                page.set_viewport_size(viewport)
                notebook.command("docmanager:open", path=name)
            else:
                page.goto(f"{self.url}/{FRONT_END_PATHS[front].format(secrets.token_hex(4))}/{name}?token={self.token}")
            if front != "voila":
                notebook.wait_for_kernel()
                page.evaluate("jupyterapp.restored.then(() => jupyterapp.shell.collapseLeft())")
                notebook.set_theme(dark)
            yield notebook
            if is_reusable and not self._idle_pages:  # After an exception, the page's state is unknown.
                notebook.close()
                self._idle_pages.append(page)
        finally:
            if page not in self._idle_pages:
                page.close()
            for session in self.call_api("sessions"):
                self.call_api(f"sessions/{session['id']}", "DELETE")


class Notebook:
    def __init__(self, page, path):
        self.page, self.path, self.errors = page, path, []
        page.on("pageerror", self._record_error)

    def _record_error(self, error):
        text = error.stack or str(error)
        if "/static/notebook/" not in "".join(text.splitlines()[1:2]):  # Notebook 7 throws one at startup.
            self.errors.append(text)

    def close(self):
        """Leave JupyterLab with no document, and undo the changes that a test may have made to the page."""
        self.page.remove_listener("pageerror", self._record_error)
        self.page.mouse.move(0, 0)
        self.page.evaluate(CLOSE_NOTEBOOK)

    def command(self, name, **arguments):
        self.page.evaluate(
            "([name, args]) => jupyterapp.commands.execute(name, args).then(() => {})", [name, arguments]
        )

    def run_cell(self, index=0):
        self.page.evaluate("index => { jupyterapp.shell.currentWidget.content.activeCellIndex = index }", index)
        self.command("notebook:run-cell")
        self.wait_for_views()

    def show(self, code, index=0):
        """Replace the source of cell `index` with `code`, and run it."""
        self.page.evaluate(
            "([code, at]) => jupyterapp.shell.currentWidget.content.widgets[at].model.sharedModel.setSource(code)",
            [code, index],
        )
        self.run_cell(index)

    def wait_for_kernel(self):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'",
            polling=100,  # By default it polls on each animation frame, which makes the browser render them.
        )

    def wait_for_views(self):
        """Wait until the kernel has replied to every request of the views on the page."""
        self.page.wait_for_function(VIEWS_ARE_IDLE, arg={"idleFrameCount": 0})

    def wait_for_expression(self, expression):
        """Wait until a Python expression is true in the kernel."""
        wait_until(lambda: self.python(expression), expression)

    def set_theme(self, dark):
        theme = f"JupyterLab {'Dark' if dark else 'Light'}"
        self.command("apputils:change-theme", theme=theme)
        self.page.wait_for_selector(f"body[data-jp-theme-name='{theme}']", state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def python(self, expression="None", before="", wait_for_views=True):
        """Run the code `before` in the kernel as a cell would, and return the value of `expression` through JSON.

        With `wait_for_views`, the views' pending requests complete first, so the result reflects earlier clicks.
        """
        if wait_for_views:
            self.wait_for_views()
        reply = self.page.evaluate(
            """async ([code, value]) => {
                const kernel = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
                return (await kernel.requestExecute({ code, user_expressions: { value } }).done).content;
            }""",
            [before or "pass", f"__import__('json').dumps({expression}).encode().hex()"],
        )
        result = reply["user_expressions"]["value"] if reply["status"] == "ok" else reply
        assert result["status"] == "ok", "\n".join(result["traceback"])
        return json.loads(bytes.fromhex(result["data"]["text/plain"].strip("'")))


@contextmanager
def jupyter_lab(directory, browser, command=("jupyterlab", "--allow-root"), python=sys.executable, reuses_page=False):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    server = Server(directory, browser, f"http://127.0.0.1:{port}", secrets.token_hex(16), reuses_page)
    settings = directory / "settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    environment = {
        "JUPYTER_TOKEN": server.token,
        "JUPYTERLAB_SETTINGS_DIR": str(directory / "settings"),
        **{
            name: str(directory / name.lower())
            for name in ("JUPYTERLAB_WORKSPACES_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")
        },
    }
    options = ["--no-browser", "--port", str(port), *EXPOSE_APP_OPTIONS, *QUIET_SERVER]
    with (directory / "server.log").open("w") as log:
        process = subprocess.Popen(
            [python, "-m", *command, *options], cwd=directory, env=os.environ | environment, stdout=log, stderr=log
        )

    def is_serving():
        assert process.poll() is None, (directory / "server.log").read_text()
        try:
            server.call_api("status")
        except OSError:
            return False
        return True

    try:
        wait_until(is_serving, "the Jupyter server responds")
        yield server
    finally:
        process.terminate()
        process.wait(30)
