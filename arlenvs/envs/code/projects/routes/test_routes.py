import unittest

from routes import city_blocks, count_rooms, distances, is_free, neighbours, route

MAP = ["..#.", "#.#.", "...#"]


class RouteTest(unittest.TestCase):
    def test_walls_are_not_free(self):
        self.assertEqual([is_free(MAP, (0, 0)), is_free(MAP, (1, 0))], [True, False])

    def test_nothing_outside_the_map_is_free(self):
        self.assertEqual([is_free(MAP, cell) for cell in ((-1, 0), (3, 0), (0, -1), (0, 4))], [False] * 4)

    def test_neighbours(self):
        self.assertEqual(neighbours(["..."] * 3, (1, 1)), [(0, 1), (2, 1), (1, 0), (1, 2)])

    def test_distances(self):
        self.assertEqual(distances(MAP, (0, 3)), {(0, 3): 0, (1, 3): 1})

    def test_distances_are_the_shortest(self):
        self.assertEqual(distances(["...", ".#.", "..."], (0, 0))[2, 1], 3)

    def test_route(self):
        self.assertEqual(route(MAP, (0, 0), (2, 2)), [(0, 0), (0, 1), (1, 1), (2, 1), (2, 2)])

    def test_no_route_through_a_wall(self):
        self.assertIsNone(route(MAP, (0, 0), (0, 3)))

    def test_count_rooms(self):
        self.assertEqual([count_rooms(MAP), count_rooms(["##"])], [2, 0])

    def test_city_blocks(self):
        self.assertEqual(city_blocks((1, 9), (4, 2)), 10)
