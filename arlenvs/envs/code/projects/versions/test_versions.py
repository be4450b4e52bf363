import unittest

from versions import bump, first_difference, is_compatible, meets, newest, parse


class VersionTest(unittest.TestCase):
    def test_parse(self):
        self.assertEqual([parse("1.20.3"), parse("v2")], [(1, 20, 3), (2, 0, 0)])

    def test_parse_refuses_other_text(self):
        self.assertRaisesRegex(ValueError, "not a version", parse, "1.2.3.4")
        self.assertRaisesRegex(ValueError, "not a version", parse, "1.x")

    def test_bump_resets_the_lower_parts(self):
        self.assertEqual([bump((1, 2, 3), "major"), bump((1, 2, 3), "patch")], [(2, 0, 0), (1, 2, 4)])

    def test_compatible_within_a_major_version(self):
        versions = ((1, 1, 9), (1, 2, 0), (1, 9, 0), (2, 0, 0))
        self.assertEqual([is_compatible(each, (1, 2, 0)) for each in versions], [False, True, True, False])

    def test_before_one_a_minor_version_breaks(self):
        self.assertEqual([is_compatible(each, (0, 2, 0)) for each in ((0, 2, 5), (0, 3, 0))], [True, False])

    def test_lower_bounds(self):
        self.assertEqual([meets((1, 5, 0), each) for each in (">=1.4", ">=1.5", ">=1.6")], [True, True, False])

    def test_upper_bounds(self):
        self.assertEqual([meets((1, 5, 0), each) for each in ("<1.5", "<1.6")], [False, True])

    def test_exact_and_compatible_requirements(self):
        self.assertEqual([meets((1, 5, 0), each) for each in ("1.5", "1.4", "^1.4")], [True, False, True])

    def test_newest(self):
        self.assertEqual(newest(["1.9", "1.10", "2.0", "0.5"], [">=1", "<2"]), "1.10")
        self.assertIsNone(newest(["1.0"], [">=2"]))

    def test_first_difference(self):
        self.assertEqual(first_difference((1, 2, 3), (1, 4, 0)), "minor")
        self.assertIsNone(first_difference((1, 2, 3), (1, 2, 3)))
