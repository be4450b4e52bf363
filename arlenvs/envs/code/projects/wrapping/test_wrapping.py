import unittest

from wrapping import centre, dedent, expand_tabs, justify, shorten, wrap


class WrappingTest(unittest.TestCase):
    def test_wrap_fills_lines_exactly(self):
        self.assertEqual(wrap("one two six a cat sits", 7), ["one two", "six a", "cat", "sits"])

    def test_a_long_word_gets_its_own_line(self):
        self.assertEqual(wrap("an extraordinary day", 6), ["an", "extraordinary", "day"])

    def test_centre(self):
        self.assertEqual(centre("ab", 9), "   ab    ")

    def test_centre_leaves_long_text(self):
        self.assertEqual(centre("abcdef", 4), "abcdef")

    def test_shorten(self):
        self.assertEqual(shorten("hello wide world", 9), "hello...")

    def test_shorten_leaves_what_fits(self):
        self.assertEqual([shorten("hello", 5), shorten("hi", 5)], ["hello", "hi"])

    def test_justify(self):
        self.assertEqual(justify("a b c d", 11), "a   b  c  d")
        self.assertEqual(justify("to be", 7), "to   be")

    def test_justify_leaves_one_word(self):
        self.assertEqual(justify("alone", 9), "alone")

    def test_dedent_ignores_blank_lines(self):
        self.assertEqual(dedent(["    a", "", "  b"]), ["  a", "", "b"])
        self.assertEqual(dedent([" "]), [" "])

    def test_expand_tabs(self):
        self.assertEqual(expand_tabs("a\tbcde\tf"), "a   bcde    f")
