import unittest

import prices


class PricesTest(unittest.TestCase):
    def test_prices_add_up(self):
        self.assertEqual(prices.total([2, 3]), 5)
