"""What a person does on the page."""

from pathlib import Path

from playwright.sync_api import expect

MARKUP = '</script><script>document.title = "hacked"</script><img src=x onerror="document.title = 1">'
expect.set_options(timeout=60_000)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def start(page, idea):
    """By keyboard."""
    page.get_by_role("button", name="New run").press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.type(idea)
    page.keyboard.press("Control+Enter")


def completes(page):
    expect(page.locator("#verdict")).to_contain_text("The run completed.")


def run_id_of(page):
    return page.url.partition("#")[2]


def saved(page, name):
    with page.expect_download() as download:
        press(page, name)
    return Path(download.value.path()).read_bytes()
