import unittest

from calendars import add_months, age, day_number, days_in_month, is_leap, is_valid, weekday


class CalendarTest(unittest.TestCase):
    def test_leap_years(self):
        self.assertEqual([is_leap(year) for year in (1900, 2000, 2023, 2024)], [False, True, False, True])

    def test_days_in_month(self):
        self.assertEqual([days_in_month(2023, month) for month in (1, 2, 3, 4)], [31, 28, 31, 30])
        self.assertEqual(days_in_month(2024, 2), 29)

    def test_valid_dates(self):
        self.assertEqual([is_valid((2023, 1, 1)), is_valid((2023, 12, 31))], [True, True])

    def test_invalid_dates(self):
        dates = ((2023, 0, 5), (2023, 13, 5), (2023, 5, 0), (2023, 2, 29))
        self.assertEqual([is_valid(date) for date in dates], [False] * 4)

    def test_day_number(self):
        self.assertEqual([day_number((1, 1, 1)), day_number((2001, 3, 15))], [1, 730_559])

    def test_weekday(self):
        self.assertEqual([weekday((2024, 2, 29)), weekday((1969, 7, 20))], ["Thursday", "Sunday"])

    def test_add_months_crosses_years(self):
        self.assertEqual(add_months((2023, 11, 15), 14), (2025, 1, 15))

    def test_add_months_keeps_within_the_month(self):
        self.assertEqual(add_months((2024, 1, 31), 1), (2024, 2, 29))

    def test_age_changes_on_the_birthday(self):
        self.assertEqual([age((2000, 6, 15), (2020, 6, day)) for day in (14, 15)], [19, 20])
        self.assertEqual(age((2000, 6, 15), (2020, 7, 1)), 20)
