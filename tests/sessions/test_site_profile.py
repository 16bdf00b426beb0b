import pytest

from tests.support.traffic import (
    HOST,
    make_line,
    make_visit,
    make_visits,
    run_pipeline,
    sort_by_time,
)

GOOGLE = "https://www.google.com/"


def test_the_host_is_inferred_although_another_site_sends_more_requests():
    arrivals = [make_line(n, "/a", "https://news.example/", client=n) for n in range(2, 40)]
    assert run_pipeline(
        sort_by_time(arrivals + make_visit(0, ["/", "/a", "/b"]))
    ).stats.profile.hosts == (HOST,)


def test_a_site_that_hotlinks_images_is_not_taken_for_this_one():
    hotlinks = [make_line(n, f"/{n}.png", "https://forum.example/t/1", client=2) for n in range(50)]
    assert run_pipeline(
        sort_by_time(hotlinks + make_visit(0, ["/", "/a", "/b"]))
    ).stats.profile.hosts == (HOST,)


def test_a_search_engine_is_never_the_host():
    lines = [make_line(20 * n, f"/{n}", GOOGLE) for n in range(5)]
    assert run_pipeline(lines).stats.profile.hosts == ()


def test_www_variant_of_the_host_is_the_same_site():
    lines = [*make_visit(0, ["/", "/a", "/b"]), make_line(80, "/c", f"http://www.{HOST}:8080/a")]
    assert run_pipeline(lines).paths == ["/ /a /b /a* /c"]


@pytest.mark.parametrize(
    ("path", "request_type"), [("/image/{}/200x200", "asset"), ("/count/{}", "api")]
)
def test_subresources_are_not_pages(path, request_type):
    loads = [make_line(n + 21, path.format(n), "/a", client=n) for n in range(100, 130)]
    result = run_pipeline(sort_by_time(make_visits() + loads))
    assert set(result.paths) == {"/ /a /b"}
    assert result.outcomes[request_type] == 30 + 90 * (request_type == "asset")


def test_a_last_page_that_refers_nothing_is_still_a_page():
    thanks = [make_line(n + 60, "/thanks", "/b", client=n) for n in range(100, 130)]
    assert set(run_pipeline(sort_by_time(make_visits() + thanks)).paths) == {"/ /a /b /thanks"}


def test_a_form_post_is_a_page_only_if_it_is_displayed():
    lines = []
    for n in range(5):
        lines += [
            make_line(n, "/", client=n),
            make_line(n + 10, "/like", "/", client=n, method="POST"),
            make_line(n + 20, "/results", "/", client=n, method="POST"),
            make_line(n + 40, "/a", "/results", client=n),
        ]
    assert set(run_pipeline(sort_by_time(lines), site=((HOST,),)).paths) == {"/ /results /a"}


def test_images_that_load_as_they_scroll_into_view_are_assets():
    shapes = "/image/{}/200x200", "/image/{}/brand", "/image/{}"
    scrolled = [
        make_line(n + 30, shape.format(n), "/a", client=n)
        for n in range(100, 103)
        for shape in shapes
    ]
    result = run_pipeline(
        sort_by_time([*make_visits(), *scrolled, make_line(135, "/image/7/rare", "/a", client=104)])
    )
    assert set(result.paths) == {"/ /a /b"}
    assert result.outcomes == {"page": 90, "asset": 100}


def test_a_gallery_whose_photos_are_pages_keeps_them():
    assert set(run_pipeline(sort_by_time(make_visits(["/", "/photos/1", "/photos/2"]))).paths) == {
        "/ /photos/1 /photos/2"
    }


def test_a_missing_image_without_an_extension_is_no_broken_link():
    loads = [make_line(n + 21, f"/image/{n}", "/a", client=n) for n in range(100, 130)]
    missing = [
        make_line(121, target, "/a", client=100, status=404) for target in ("/image/0", "/gone")
    ]
    sessions = run_pipeline(sort_by_time(make_visits() + loads + missing)).sessions
    assert [link.target for session in sessions for link in session.broken_links] == ["/gone"]


def test_a_form_post_and_its_redirect_leave_one_view_of_the_target():
    lines = [
        *make_visit(0, ["/", "/item"]),
        make_line(40, "/cart/add", "/item", method="POST", status=303),
        make_line(40, "/cart", "/item"),
    ]
    result = run_pipeline(lines)
    assert result.paths == ["/ /item /cart"]
    assert result.sessions[0].views[-1].linked_from == "/item"
    assert result.outcomes == {"page": 3, "redirect": 1}
