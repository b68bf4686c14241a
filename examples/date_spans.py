"""Spans such as ``2017/3/5 9:30-2017/3/7``, and their forms in ISO 8601."""

from __future__ import annotations

import datetime
import random

from grammar import Capture, Seq

year = Capture("[0-9]{4}", int)
number = Capture("[0-9]{1,2}", int)
date = Seq([year, "/", number, "/", number], datetime.date)
time = Seq([number, ":", Capture("[0-9]{2}", int)], datetime.time)
date_time = Seq([date, " ", time], datetime.datetime.combine)
moment = date | date_time  # a date is a prefix of a date-time, so this needs backtracking
span = Seq([moment, "-", moment], lambda start, end: (start, end)) | Seq(
    [date_time, "-", time], lambda start, end: (start, datetime.datetime.combine(start, end))
)


def normalise(text: str) -> str:
    """``'2017-03-05T09:30/2017-03-07'`` for the span above."""
    return "/".join(each.isoformat()[:16] for each in span.parse(text))


def random_span(rng: random.Random) -> str:
    """A span as someone might type it, with or without leading zeros."""
    width = rng.choice([1, 1, 2])

    def day(at: datetime.datetime) -> str:
        return f"{at.year}/{at.month:0{width}}/{at.day:0{width}}"

    def clock(at: datetime.datetime) -> str:
        return f"{at.hour:0{width}}:{at.minute:02}"

    def either(at: datetime.datetime) -> str:
        return rng.choice([day(at), f"{day(at)} {clock(at)}"])

    start = datetime.datetime(1970, 1, 1) + datetime.timedelta(days=rng.uniform(0, 80 * 365))
    if rng.random() < 0.2:
        end = start + (start.replace(hour=23, minute=59) - start) * rng.random()
        return f"{day(start)} {clock(start)}-{clock(end)}"
    return f"{either(start)}-{either(start + datetime.timedelta(days=1000 ** rng.random()))}"
