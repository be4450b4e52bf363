import unittest

from intervals import contains, gaps, intersection, length, merge, most_at_once, split


class IntervalTest(unittest.TestCase):
    def test_length(self):
        self.assertEqual([length((2, 7)), length((3, 3)), length((5, 1))], [5, 0, 0])

    def test_contains_the_start_and_not_the_end(self):
        self.assertEqual([contains((2, 4), point) for point in range(1, 6)], [False, True, True, False, False])

    def test_intersection(self):
        self.assertEqual(intersection((1, 6), (4, 9)), (4, 6))
        self.assertEqual(intersection((4, 9), (1, 6)), (4, 6))

    def test_touching_intervals_do_not_intersect(self):
        self.assertIsNone(intersection((1, 4), (4, 9)))

    def test_merge_joins_overlapping_and_touching(self):
        self.assertEqual(merge([(8, 9), (1, 3), (2, 5), (5, 6)]), [(1, 6), (8, 9)])
        self.assertEqual(merge([(0, 1), (3, 9), (4, 5)]), [(0, 1), (3, 9)])

    def test_merge_drops_empty_intervals(self):
        self.assertEqual(merge([(4, 4), (7, 2)]), [])

    def test_gaps(self):
        self.assertEqual(gaps([(2, 3), (5, 7)], (0, 10)), [(0, 2), (3, 5), (7, 10)])
        self.assertEqual(gaps([(0, 1), (12, 15)], (4, 10)), [(4, 10)])

    def test_a_covered_interval_has_no_gaps(self):
        self.assertEqual(gaps([(0, 10)], (0, 10)), [])

    def test_split(self):
        self.assertEqual(split((1, 8), 3), [(1, 4), (4, 7), (7, 8)])
        self.assertEqual(split((0, 2), 1), [(0, 1), (1, 2)])

    def test_split_needs_a_positive_size(self):
        self.assertRaisesRegex(ValueError, "positive", split, (0, 5), 0)

    def test_most_at_once(self):
        self.assertEqual(most_at_once([(0, 5), (1, 2), (2, 6), (4, 8), (9, 10)]), 3)
        self.assertEqual(most_at_once([]), 0)
