import unittest

from polynomials import degree, derivative, evaluate, multiply, power_of, subtract, trim, whole_roots


class PolynomialTest(unittest.TestCase):
    def test_trim(self):
        self.assertEqual([trim([0, 2, 0, 0]), trim([0]), trim([3, 0, 1])], [[0, 2], [], [3, 0, 1]])

    def test_degree(self):
        self.assertEqual([degree([5]), degree([1, 0, 2, 0]), degree([])], [0, 2, -1])

    def test_subtract(self):
        self.assertEqual(subtract([5, 3], [1, 1, 4]), [4, 2, -4])

    def test_subtract_cancels(self):
        self.assertEqual(subtract([1, 2], [0, 2]), [1])

    def test_multiply(self):
        self.assertEqual(multiply([1, 2], [3, 0, 5]), [3, 6, 5, 10])

    def test_evaluate(self):
        self.assertEqual(evaluate([4, -1, 2], 3), 19)

    def test_derivative(self):
        self.assertEqual(derivative([7, 3, 0, 5]), [3, 0, 15])

    def test_power_of(self):
        self.assertEqual([power_of([1, 1], 3), power_of([4, 2], 0)], [[1, 3, 3, 1], [1]])

    def test_no_negative_exponent(self):
        self.assertRaises(ValueError, power_of, [1, 1], -1)

    def test_whole_roots_include_the_bounds(self):
        self.assertEqual([whole_roots([-9, 0, 1], 3), whole_roots([-9, 0, 1], 2)], [[-3, 3], []])
