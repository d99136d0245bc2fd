"""Clients that make many requests for one ordinary purpose."""

from tailsift.demo.site import ORIGIN, Page
from tests.detection.registry import spared
from tests.detection.world import SPAN, START
from tests.engine.driving import MINUTE


@spared
def album_of_thumbnails_without_extensions(w):
    client, album = w.client("user"), Page("/albums/summer", 9000)
    w.view(START, client, album)
    for number in range(900):
        second = START + 2 + 6 * (number // 30) + w.chance.random()
        w.add(second, client, f"/thumbnail/{w.token(16)}?size=m", referer=ORIGIN + album.url)


@spared
def photo_app_fills_its_timeline(w):
    client = w.client("user", user_agent="Gallery_Android_1.118")
    w.add(START, client, "/api/auth/validate", method="POST")
    for number in range(1500):
        if number % 100 == 0:
            w.add(START + 1 + number / 10, client, f"/api/timeline?bucket={number // 100}")
        w.add(START + 1.05 + number / 10, client, f"/api/assets/{w.token(32)}/thumbnail")


@spared
def first_sync_of_notes_beside_clients_that_poll(w):
    name = "Mozilla/5.0 (Macintosh) Notekeeper/3.1.24"
    for number in range(8):
        client = w.client("user", user_agent=name)
        for second in range(5 * number, w.span, 45):
            w.add(second, client, f"/remote/{number}/notes/", method="PROPFIND", status=207)
    client = w.client("user", user_agent=name)
    w.add(START, client, "/remote/8/notes/", method="PROPFIND", status=207)
    for number in range(2000):
        w.add(START + 1 + number / 7, client, f"/remote/8/notes/{w.token(32)}.md", bytes=1800)


@spared
def first_sync_uploads_a_folder(w):
    """It asks whether each file is there, is told 404, and sends it."""
    client = w.client("user", user_agent="rclone/v1.68.1")
    for number in range(800):
        second, folder = START + number / 2, f"/webdav/scans/{number // 40}/"
        if number % 40 == 0:
            w.add(second, client, folder, method="MKCOL", status=201, bytes=0)
        url = f"{folder}{w.token(6)}.tiff"
        w.add(second + 0.1, client, url, method="PROPFIND", status=404, bytes=230)
        w.add(second + 0.2, client, url, method="PUT", status=201, bytes=0)


@spared
def calendars_poll_by_propfind(w):
    """Each poll is first refused, and then repeated with the password."""
    for number in range(15):
        client = w.client("user", user_agent="macOS/15.1 (24B83) dataaccessd/1.0")
        url = f"/caldav/{w.token(6)}/calendar/"
        for second in range(number * 4, w.span, MINUTE):
            w.add(second, client, url, method="PROPFIND", status=401, bytes=380)
            w.add(second + 0.1, client, url, method="PROPFIND", status=207, bytes=1400)


@spared
def download_manager_takes_ranges(w):
    client = w.client("user")
    for number in range(3000):
        w.add(START + number / 8, client, "/downloads/cookbook-2025.iso", status=206, bytes=2**20)


@spared
def player_takes_a_films_segments(w):
    for second in w.spread(5, START, START + 2 * MINUTE):
        client, film = w.client("user", user_agent="AppleCoreMedia/1.0.0.22B83 (iPad)"), w.token(8)
        w.add(second, client, f"/stream/{film}/index")
        for number in range(400):
            w.add(second + 1 + 2 * number, client, f"/stream/{film}/part/{number}", bytes=800_000)


def _clone(w, second, client, repository):
    w.add(second, client, f"{repository}/info/refs?service=git-upload-pack", bytes=190)
    for step, size in enumerate((900, w.chance.randrange(10**5, 10**7)), 1):
        w.add(second + step / 4, client, f"{repository}/git-upload-pack", method="POST", bytes=size)


@spared
def one_machine_clones_every_repository(w):
    client = w.client("user", user_agent="git/2.47.1")
    for number in range(350):
        _clone(w, START + number, client, f"/scm/platform/{w.token(6)}")


@spared
def build_runners_clone_a_project_and_its_submodules(w):
    """A few builds run all day, and then a release starts hundreds."""
    modules = [f"/scm/vendor/{w.token(4)}" for _ in range(40)]
    for second in [*w.spread(40, 0, START), *w.spread(500, START, START + 5 * MINUTE)]:
        client = w.client("user", user_agent=f"git/2.{w.chance.choice((34, 43, 47))}.1")
        for step, repository in enumerate(("/scm/platform/core", *w.chance.sample(modules, 2))):
            _clone(w, second + 2 * step, client, repository)


@spared
def editor_saves_drafts_all_afternoon(w):
    client, editor = w.client("user"), Page("/admin/edit?post=412", 9000)
    w.view(5 * MINUTE, client, editor)
    for second in range(6 * MINUTE, w.span, 5):
        w.add(second, client, "/admin/autosave", method="POST", bytes=48, referer=ORIGIN + editor.url)


@spared
def album_whose_only_uncached_picture_is_missing(w):
    client, album = w.client("user"), w.site.articles.items[-1]
    w.view(START, client, album, assets=0)
    w.add(START + 1, client, "/media/banner.png", referer=ORIGIN + album.url, status=404)
    for number in range(600):
        w.add(START + 2 + number / 2, client, f"/previews/{number}?size=m")


@spared
def first_sync_during_a_crawl_by_programs_that_forge_referers(w):
    for second in w.times(3, START, SPAN):
        crawler = w.client("earlier", user_agent=f"Fetcher{w.token(6)}/1.0")
        w.add(second, crawler, f"/recipes/{w.token()}/", referer=ORIGIN + w.any_page().url)
    client = w.client("user", user_agent="DesktopSync/2.0")
    for number in range(1000):
        w.add(START + 300 + number / 5, client, f"/dav/files/{number}.pdf")
