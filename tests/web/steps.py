"""What a person does on the page."""

import base64

from playwright.sync_api import expect

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def go(page, session, tab=""):
    page.evaluate("place => { location.hash = place }", f"#/sessions/{session}{tab}")
    page.get_by_role("navigation", name="Views of the session").wait_for()


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def box(page):
    return page.get_by_role("textbox", name="Message")


def say(page, text, key="Enter"):
    box(page).fill(text)
    box(page).press(key)


def expect_status(page, status):
    expect(page.locator(".session-head .pill")).to_have_text(status)


def menu(page, name):
    button(page, "Session actions").click()
    button(page.locator(".menu"), name).click()


def attach_image(page):
    image = {"name": "dot.png", "mimeType": "image/png", "buffer": PNG}
    page.locator("input[type=file]").set_input_files(image)
    button(page, "Remove image 1").wait_for()


def prompts(model):
    """What the user said, in the model's latest request."""
    return [str(m["content"]) for m in model.requests[-1]["messages"] if m["role"] == "user"]


def times_said(model, text):
    return sum(prompt.count(text) for prompt in prompts(model))
