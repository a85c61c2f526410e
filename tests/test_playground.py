"""The playground, in Chromium, against a real server."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import servers

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
CHAT = "**/v1/chat/completions"
HOSTILE = '<img src=x onerror="document.title=\'run\'"> it\'s $(echo `run`) \\ "é"'

pytestmark = [
    pytest.mark.download,
    pytest.mark.skipif(BROWSER is None and "CI" not in os.environ, reason="no Chromium on PATH"),
]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def server(module_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("playground")
    with servers.serving(folder, module_folder, "--engine", "transformers", *servers.guarded(folder)) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=OFFLINE)


@pytest.fixture
def page(browser, server):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, errors = context.new_page(), []
        page.sent = []
        page.on("request", lambda request: page.sent.append(request))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(server.url)
        page.get_by_label("API key").fill(servers.API_KEY)
        page.keyboard.press("Enter")
        page.get_by_text("Persona and sampling").click()
        page.get_by_label("temperature").press("Home")
        page.get_by_label("most tokens").press("Home")
        yield page
        assert errors == []
        assert all(request.url.startswith(server.url) for request in page.sent)


def send(page, text):
    page.locator("#message").fill(text)
    page.locator("#message").press("Enter")
    expect(page.get_by_role("button", name="Send")).to_be_enabled()


def chats(page):
    return [request.post_data_json for request in page.sent if request.url.endswith("completions")]


def test_a_wrong_key_is_refused(browser, server):
    with browser.new_page() as page:
        page.goto(server.url)
        page.get_by_label("API key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("The server did not accept that key.")
        expect(page.get_by_role("main")).to_be_hidden()


def test_a_chat_by_keyboard_has_the_state_the_history_and_a_reading(page, model):
    page.get_by_role("slider", name="joy").focus()
    for key in ("End", "Tab", "Tab", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    send(page, "Hello")
    send(page, "More")
    state = {"joy": 1, "calm": 0.1}
    first = model.chat("Hello", state, max_new_tokens=16, temperature=0)
    assert [request["emotion"] for request in chats(page)] == [state, state]
    assert [turn["content"] for turn in chats(page)[1]["messages"]] == ["Hello", first, "More"]
    assert page.locator(".text").first.text_content() == first
    expect(page.locator(".reply").first.get_by_role("row", name="joy 1.00")).to_be_visible()


def test_side_by_side_on_a_phone(page):
    page.set_viewport_size({"width": 340, "height": 700})
    page.get_by_role("button", name="bittersweet").click()
    for mode in ("base", "each", "sweep"):
        page.locator("#mode").select_option(mode)
        send(page, "x" * 200)
    states = [request["emotion"] for request in chats(page)]
    assert states[:4] == [{}, {"joy": 0.5, "sadness": 0.7}, {"joy": 1}, {"playfulness": 1}]
    assert states[10:] == [{}, *({"joy": value} for value in (0.25, 0.5, 0.75, 1))]
    assert {len(request["messages"]) for request in chats(page)} == {1}
    expect(page.locator(".reply")).to_have_count(15)
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_text_stays_text(page):
    events = [{"choices": [{"delta": {"content": HOSTILE}, "finish_reason": "stop"}]}]
    page.route(CHAT, lambda route: route.fulfill(body="".join(f"data: {json.dumps(event)}\n\n" for event in events)))
    send(page, HOSTILE)
    expect(page.locator(".user, .text")).to_have_text([HOSTILE, HOSTILE])
    assert page.locator("img").count() == 0


@pytest.mark.parametrize(("language", "runner"), [("curl", "sh"), ("Python", sys.executable)])
def test_the_copied_code_runs_and_holds_no_key(page, model, language, runner):
    page.get_by_role("slider", name="pride").press("End")
    page.locator("#message").fill(HOSTILE)
    page.get_by_text("This request as code").click()
    page.get_by_label("Language").select_option(language)
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("status")).to_have_text("Copied.")
    code = page.evaluate("navigator.clipboard.readText()")
    environment = {**os.environ, "RILEY_API_KEY": servers.API_KEY}
    out = subprocess.run([runner, "-c", code], env=environment, capture_output=True, check=True).stdout.decode()
    reply = json.loads(out)["choices"][0]["message"]["content"] if language == "curl" else out.removesuffix("\n")
    assert (reply, servers.API_KEY in code) == (model.chat(HOSTILE, "pride", max_new_tokens=16, temperature=0), False)


def test_errors_and_a_slow_first_token_are_shown(page):
    send(page, "x" * 2000)
    expect(page.get_by_role("alert")).to_contain_text("too long for the model's context")
    expect(page.locator("#message")).to_have_value("x" * 2000)
    page.route(CHAT, lambda route: None)
    page.locator("#message").press("Enter")
    expect(page.get_by_text("Waiting for the first token… 3 s")).to_be_visible()
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_text("Stopped.")).to_be_visible()


def test_a_mood_steers_each_turn_and_is_plotted(page):
    page.get_by_label("Let a mood move the dials").check()
    page.get_by_label("empathy").press("Home")
    page.get_by_label("Event with the next message").select_option("anxiety")
    send(page, "One")
    send(page, "Two")
    assert [request["emotion"] for request in chats(page)] == [{"anxiety": 0.7}, {"anxiety": 0.494975}]
    expect(page.get_by_role("img", name="1: anxiety 0.7. 2: anxiety 0.49")).to_be_visible()
    assert len(page.locator("polyline").get_attribute("points").split()) == 3
