"""The running example of Cooley's thesis: the site of equation 4.4 and the log of Figure 5.2."""

NETSCAPE, EXPLORER = "Mozilla/4.2 (Win98.I)", "Mozilla (IE5.0,WinNT)"
SITE = "www.sample.edu"
SEARCH = "http://www.search.edu/?key=sample"

# Minutes and seconds after 15:00, the file, and the referring file.
_REQUESTS = {
    NETSCAPE: """04:41 index search, 04:41 1 index, 04:41 A index, 05:18 C 1, 05:43 index -,
        05:43 1 index, 05:45 A index, 06:01 H C, 06:06 B 1, 06:18 2 B, 06:19 F B, 06:36 I C,
        07:24 G 2, 07:49 4 F, 07:49 F1 F, 09:59 5 G, 10:02 G3 G""",
    EXPLORER: "04:44 index search, 04:45 1 index, 04:45 A index, 05:19 D A",
}


def build_frames_log():
    lines = []
    for agent, requests in _REQUESTS.items():
        for time, file, source in map(str.split, requests.split(",")):
            referrer = {"search": SEARCH, "-": "-"}.get(source, f"http://{SITE}/{source}.html")
            request = f'"GET /{file}.html HTTP/1.0" 200 1000 "{referrer}" "{agent}"'
            lines.append((time, f"203.0.113.9 - - [21/Jan/2000:15:{time} -0600] {request}\n"))
    return "".join(line for _, line in sorted(lines, key=lambda entry: entry[0]))


def build_site_map():
    def make_link(link_type="get", **loads):
        return {"type": link_type, "loads": {area: f"/{file}.html" for area, file in loads.items()}}

    links = {
        "index": [make_link("frame", left="1", main="A")],
        "1": [make_link(main=file) for file in "ABC"],
        "2": [make_link(main=file) for file in "EFG"],
        "A": [make_link(top="D")],
        "B": [make_link(left="2", main=file) for file in "EFG"],
        "C": [make_link(top=file) for file in "HIJ"],
        **{file: [] for file in "DHIJ"},
    }
    for section, menu, size in (("E", "3", 7), ("F", "4", 4), ("G", "5", 8)):
        files = [f"{section}{number}" for number in range(1, size + 1)]
        links[menu] = [make_link(main=file) for file in files]
        links[section] = [make_link(left=menu, main=file) for file in files]
        links |= {file: [] for file in files}
    return {f"/{file}.html": file_links for file, file_links in links.items()}
