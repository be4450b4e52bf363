import unittest

from ledger import Account, interest, share, show, tax, transfer


def account(cents, overdraft=0):
    made = Account(overdraft)
    made.deposit(cents)
    return made


class LedgerTest(unittest.TestCase):
    def test_a_new_account_can_pay_nothing(self):
        self.assertFalse(Account().can_pay(1))

    def test_deposits_must_be_positive(self):
        self.assertEqual(account(1).balance, 1)
        self.assertRaises(ValueError, Account().deposit, 0)

    def test_withdrawing_into_the_overdraft(self):
        mine = account(100, overdraft=50)
        self.assertEqual([mine.withdraw(151), mine.withdraw(150)], [False, True])
        self.assertEqual(mine.balance, -50)

    def test_a_frozen_account_pays_nothing(self):
        mine = account(100)
        mine.is_frozen = True
        self.assertFalse(mine.withdraw(1))

    def test_the_payer_bears_the_fee(self):
        payer, payee = account(100), Account()
        self.assertTrue(transfer(payer, payee, 70, fee=5))
        self.assertEqual((payer.balance, payee.balance), (25, 70))

    def test_refused_transfers(self):
        payer = account(100)
        self.assertFalse(transfer(payer, Account(), 100, fee=1))
        self.assertFalse(transfer(payer, payer, 10, fee=1))

    def test_share(self):
        self.assertEqual(str(share(1001, 3)), "[334, 334, 333]")

    def test_interest_compounds(self):
        self.assertEqual(interest(10_005, 10, 2), 2100)

    def test_tax_bands(self):
        bands = [(1000, 20), (5000, 50)]
        self.assertEqual([tax(income, bands) for income in (900, 3003, 9000)], [0, 400, 2800])

    def test_show(self):
        self.assertEqual([show(cents) for cents in (0, -5, 12_345_607)], ["0.00", "-0.05", "123,456.07"])
