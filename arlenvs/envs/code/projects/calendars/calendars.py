"""Dates of the Gregorian calendar, as (year, month, day)."""

Date = tuple[int, int, int]

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
SHORT_MONTHS = (4, 6, 9, 11)


def is_leap(year: int) -> bool:
    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)


def days_in_month(year: int, month: int) -> int:
    if month == 2:
        return 29 if is_leap(year) else 28
    return 30 if month in SHORT_MONTHS else 31


def is_valid(date: Date) -> bool:
    year, month, day = date
    return 1 <= month <= 12 and 1 <= day <= days_in_month(year, month)


def day_number(date: Date) -> int:
    """The first day of the year 1 is day 1."""
    year, month, day = date
    past = year - 1
    leap_days = past // 4 - past // 100 + past // 400
    return past * 365 + leap_days + sum(days_in_month(year, earlier) for earlier in range(1, month)) + day


def weekday(date: Date) -> str:
    return WEEKDAYS[(day_number(date) - 1) % 7]


def add_months(date: Date, months: int) -> Date:
    """A day that the new month lacks becomes its last."""
    year, month, day = date
    years, index = divmod(month - 1 + months, 12)
    year += years
    return year, index + 1, min(day, days_in_month(year, index + 1))


def age(born: Date, today: Date) -> int:
    years = today[0] - born[0]
    return years - 1 if today[1:] < born[1:] else years
