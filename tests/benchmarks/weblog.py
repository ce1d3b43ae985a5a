"""A generated web log, and queries of the kinds in ClickBench."""

import numpy as np
import polars as pl

from tests.benchmarks.data import cached, connect

ROWS = 5_000_000
#: Put in the log, so that the point look-ups find something whatever the seed.
USER, PAGE, SITE = 4_350_909_328_996_404_491, 2_868_770_270_353_813_622, 62
SYLLABLES = [c + v for c in "bcdfghklmnprstvz" for v in "aeiou"] + ["ré", "ño", "жи", "ка"]


def generate(settings):
    """The path of the log: one Parquet file with DuckDB's defaults."""

    def write(path):
        connect().from_arrow(_log(settings).to_arrow()).write_parquet(str(path))

    return cached(settings, "weblog.parquet", write)


def _log(settings):
    rows, random = int(ROWS * settings.scale), np.random.default_rng(settings.seed)

    def skewed(count, power, size=rows):
        """Ranks below `count`. The higher the power, the more are near 0."""
        return (random.random(size) ** power * count).astype(np.int64)

    def sometimes(share, values, dtype=np.int16):
        return np.where(random.random(rows) < share, values, 0).astype(dtype)

    def pool(count, first):
        return np.append(first, random.integers(1, 2**63, count - 1))

    def syllables():
        return pl.Series(SYLLABLES).gather(random.integers(0, len(SYLLABLES), 30_000))

    vocabulary = syllables() + syllables() + syllables()
    vocabulary.scatter([90, 400, 1500], ["search", "Search", "maps"])

    def words(count, least, most, separator=" "):
        lengths = random.integers(least, most + 1, count)
        drawn = (vocabulary.gather(skewed(len(vocabulary), 3, count)) for _ in range(most))
        parts = (pl.when(pl.Series(lengths > k)).then(word) for k, word in enumerate(drawn))
        return pl.select(pl.concat_str(parts, separator=separator, ignore_nulls=True)).to_series()

    def mostly_empty(share, texts, ranks):
        return pl.concat([pl.Series([""]), texts]).gather(sometimes(share, ranks + 1, np.int64))

    def addresses(hosts):
        count = len(hosts)
        scheme = pl.Series(["http://", "https://", "http://www.", "https://www."])
        query = "?id=" + pl.Series(random.integers(0, 10**8, count)).cast(pl.String)
        path = words(count, 1, 7, "/")
        return scheme.gather(skewed(4, 2, count)) + hosts + "/" + path + query

    sites, users, pages = 3000, max(rows // 5, 1), max(rows // 4, 1)
    hosts = words(sites, 1, 2, ".") + pl.Series([".com", ".org", ".net"] * (sites // 3))
    hosts.scatter([7, 300], ["maps.search.com", "search.net"])
    site_of_page = skewed(sites, 4, pages)
    site_of_page[0] = 0
    site_ids = np.append(SITE, SITE + 1 + random.permutation(50 * sites)[: sites - 1])
    page, user = skewed(pages, 4), skewed(users, 2.5)
    seconds = random.integers(0, 31 * 86_400, rows)
    # As such logs are stored: by site and day, then by visitor.
    order = np.lexsort((user, seconds // 86_400, site_ids[site_of_page[page]]))
    page, user, seconds = page[order], user[order], seconds[order]
    times = pl.Series((np.datetime64("2013-07-01", "s") + seconds).astype("datetime64[us]"))
    user_ids = pool(users, USER)
    user_ids[[0, users // 100]] = user_ids[[users // 100, 0]]
    widths = np.array([1368, 1920, 1638, 1280, 1996, 1024, 1750, 1087, 360, 2560, 768], np.int16)
    width = widths[skewed(len(widths), 2, users)][user]
    phrase = mostly_empty(0.13, words(pages // 3 + 1, 1, 6), skewed(pages // 3 + 1, 3))
    model = np.where(random.random(users) < 0.06, 1 + skewed(160, 6, users), 0)[user]
    referers = addresses(hosts.gather(skewed(sites, 5, pages)))
    return pl.DataFrame(
        {
            "hit_id": random.integers(2**62, 2**63, rows),
            "event_time": times,
            "event_date": times.dt.date(),
            "site_id": site_ids[site_of_page[page]].astype(np.int32),
            "user_id": user_ids[user],
            "client_ip": random.integers(-(2**31), 2**31, users, np.int32)[user // 2],
            "region_id": skewed(4000, 7, users).astype(np.int32)[user],
            "os": skewed(90, 5, users).astype(np.int16)[user],
            "url": addresses(hosts.gather(site_of_page)).gather(page),
            "referer": mostly_empty(0.8, referers, skewed(pages, 4)),
            "title": words(pages // 2 + 1, 3, 12).gather(page // 2),
            "phrase": phrase,
            "search_engine": ((phrase != "").to_numpy() * (1 + skewed(90, 8))).astype(np.int16),
            "ad_engine": sometimes(0.007, 1 + skewed(18, 3)),
            "phone_model": pl.concat([pl.Series([""]), words(160, 1, 1)]).gather(model),
            "phone_maker": ((model + 3) // 4).astype(np.int16),
            "is_refresh": sometimes(0.07, 1),
            "is_link": sometimes(0.07, 1),
            "is_download": sometimes(0.007, 1),
            "is_bounce": sometimes(0.1, 1),
            "screen_width": width,
            "window_width": (width - skewed(300, 6, users)[user]).astype(np.int16),
            "window_height": (500 + skewed(600, 2, users)[user]).astype(np.int16),
            "url_hash": pool(pages, PAGE)[page],
            "traffic_source": (skewed(10, 3) - 1).astype(np.int16),
        }
    )


JULY = f"site_id = {SITE} and event_date between date '2013-07-01' and date '2013-07-31'"
NINETY_SUMS = ", ".join(f"sum(screen_width + {k}) as s{k}" for k in range(90))

# Ties are broken by the keys, so that every engine has one right answer.
QUERIES = {
    "count": "select count(*) as n from hits",
    "count where": "select count(*) as n from hits where ad_engine <> 0",
    "three totals": """
        select sum(ad_engine) as ads, count(*) as n, avg(screen_width) as width from hits""",
    "mean of ids": "select avg(user_id) as mean from hits",
    "distinct users": "select count(distinct user_id) as n from hits",
    "distinct phrases": "select count(distinct phrase) as n from hits",
    "date range": "select min(event_date) as earliest, max(event_date) as latest from hits",
    "by ad engine": """
        select ad_engine, count(*) as n from hits where ad_engine <> 0
        group by ad_engine order by n desc, ad_engine""",
    "users by region": """
        select region_id, count(distinct user_id) as users from hits
        group by region_id order by users desc, region_id limit 10""",
    "totals and users by region": """
        select region_id, sum(ad_engine) as ads, count(*) as n, avg(screen_width) as width,
            count(distinct user_id) as users
        from hits group by region_id order by n desc, region_id limit 10""",
    "users by phone": """
        select phone_model, count(distinct user_id) as users from hits where phone_model <> ''
        group by phone_model order by users desc, phone_model limit 10""",
    "users by maker and phone": """
        select phone_maker, phone_model, count(distinct user_id) as users from hits
        where phone_model <> ''
        group by phone_maker, phone_model order by users desc, phone_model, phone_maker limit 10""",
    "top phrases": """
        select phrase, count(*) as n from hits where phrase <> ''
        group by phrase order by n desc, phrase limit 10""",
    "users by phrase": """
        select phrase, count(distinct user_id) as users from hits where phrase <> ''
        group by phrase order by users desc, phrase limit 10""",
    "top engine and phrase": """
        select search_engine, phrase, count(*) as n from hits where phrase <> ''
        group by search_engine, phrase order by n desc, search_engine, phrase limit 10""",
    "top users": """
        select user_id, count(*) as n from hits
        group by user_id order by n desc, user_id limit 10""",
    "top user and phrase": """
        select user_id, phrase, count(*) as n from hits
        group by user_id, phrase order by n desc, user_id, phrase limit 10""",
    "top user, minute and phrase": """
        select user_id, extract(minute from event_time) as m, phrase, count(*) as n from hits
        group by user_id, m, phrase order by n desc, user_id, m, phrase limit 10""",
    "point look-up": f"select user_id from hits where user_id = {USER}",
    "like": "select count(*) as n from hits where url like '%search%'",
    "like, least url": """
        select phrase, min(url) as least_url, count(*) as n from hits
        where url like '%search%' and phrase <> ''
        group by phrase order by n desc, phrase limit 10""",
    "two likes, least texts": """
        select phrase, min(url) as least_url, min(title) as least_title, count(*) as n,
            count(distinct user_id) as users
        from hits where title like '%Search%' and url not like '%.search.%' and phrase <> ''
        group by phrase order by n desc, phrase limit 10""",
    "select *, like, earliest": """
        select * from hits where url like '%search%' order by event_time, hit_id limit 10""",
    "earliest phrases": """
        select phrase, event_time from hits where phrase <> ''
        order by event_time, phrase limit 10""",
    "least phrases": "select phrase from hits where phrase <> '' order by phrase limit 10",
    "url length by site": """
        select site_id, avg(length(url)) as mean_length, count(*) as n from hits where url <> ''
        group by site_id having count(*) > 5000 order by mean_length desc, site_id limit 25""",
    "regex of referer": r"""
        select regexp_replace(referer, '^https?://(?:www\.)?([^/]+)/.*$', '\1') as host,
            avg(length(referer)) as mean_length, count(*) as n, min(referer) as least_referer
        from hits where referer <> ''
        group by host having count(*) > 5000 order by mean_length desc, host limit 25""",
    "90 sums": f"select {NINETY_SUMS} from hits",
    "top engine and address": """
        select search_engine, client_ip, count(*) as n, sum(is_refresh) as refreshes,
            avg(screen_width) as width
        from hits where phrase <> ''
        group by search_engine, client_ip order by n desc, search_engine, client_ip limit 10""",
    "unique keys, filtered": """
        select hit_id, client_ip, count(*) as n, sum(is_refresh) as refreshes,
            avg(screen_width) as width
        from hits where phrase <> '' group by hit_id, client_ip order by n desc, hit_id limit 10""",
    "unique keys": """
        select hit_id, client_ip, count(*) as n, sum(is_refresh) as refreshes,
            avg(screen_width) as width
        from hits group by hit_id, client_ip order by n desc, hit_id limit 10""",
    "top urls": "select url, count(*) as n from hits group by url order by n desc, url limit 10",
    "four keys of one": """
        select client_ip, client_ip - 1 as a, client_ip - 2 as b, client_ip - 3 as c, count(*) as n
        from hits group by client_ip, a, b, c order by n desc, client_ip limit 10""",
    "a site's urls": f"""
        select url, count(*) as n from hits
        where {JULY} and is_bounce = 0 and is_refresh = 0 and url <> ''
        group by url order by n desc, url limit 10""",
    "a site's titles": f"""
        select title, count(*) as n from hits
        where {JULY} and is_bounce = 0 and is_refresh = 0 and title <> ''
        group by title order by n desc, title limit 10""",
    "a site's links, offset": f"""
        select url, count(*) as n from hits
        where {JULY} and is_refresh = 0 and is_link <> 0 and is_download = 0
        group by url order by n desc, url limit 10 offset 1000""",
    "five keys, offset": f"""
        select traffic_source, search_engine, ad_engine,
            case when search_engine = 0 and ad_engine = 0 then referer else '' end as source,
            url, count(*) as n
        from hits where {JULY} and is_refresh = 0
        group by traffic_source, search_engine, ad_engine, source, url
        order by n desc, url, source, traffic_source, search_engine, ad_engine
        limit 10 offset 1000""",
    "a page's windows": f"""
        select window_width, window_height, count(*) as n from hits
        where {JULY} and is_refresh = 0 and traffic_source in (-1, 6) and url_hash = {PAGE}
        group by window_width, window_height
        order by n desc, window_width, window_height limit 10 offset 100""",
    "by the minute": f"""
        select date_trunc('minute', event_time) as m, count(*) as n from hits
        where site_id = {SITE} and event_date between date '2013-07-14' and date '2013-07-15'
            and is_refresh = 0 and is_bounce = 0
        group by m order by m limit 10 offset 1000""",
}
