"""A small market, with no model. Traders put their orders into the shared state, and an auctioneer sets the price."""

import random

from pydantic import BaseModel

from rolebus import Environment, Message, Role, Team


class Account(BaseModel):
    cash: float = 100
    shares: int = 5


class Order(BaseModel):
    trader: str
    buys: bool


class Market(BaseModel):
    prices: list[float] = [10]
    accounts: dict[str, Account] = {}
    orders: list[Order] = []


class Trader(Role):
    # What it thinks that a share is worth.
    value: float

    async def _act(self) -> Message | None:
        env: Environment[Market] = self.rc.env
        market = env.state
        account, price = market.accounts.setdefault(self.name, Account()), market.prices[-1]
        buys = self.value > price
        if account.cash >= price if buys else account.shares:
            market.orders.append(Order(trader=self.name, buys=buys))
        elif not buys:
            env.remove_role(self.name)
        return None


class Auctioneer(Role):
    days: int = 10

    async def _act(self) -> Message | None:
        env: Environment[Market] = self.rc.env
        market = env.state
        if self.rc.news[-1].cause_by == "Bell":
            # The traders act in this very round, so their orders are there in the next.
            return Message("Closed.", cause_by="Close", send_to="<self>")
        price, day = market.prices[-1], len(market.prices)
        buyers, sellers = ([order.trader for order in market.orders if order.buys is side] for side in (True, False))
        for buyer, seller in zip(buyers, sellers, strict=False):
            for name, shares in ((buyer, 1), (seller, -1)):
                market.accounts[name].shares += shares
                market.accounts[name].cash -= shares * price
        demand = (len(buyers) - len(sellers)) / max(len(market.orders), 1)
        market.prices.append(round(price * (1 + demand / 5), 2))
        market.orders.clear()
        if day >= self.days:
            self.finish(market.prices)
            return None
        if day == self.days // 2:
            env.add_role(Trader(name="Newcomer", value=2 * price, watch="Bell"))
        return Message(f"A share costs {market.prices[-1]}.", cause_by="Bell", send_to=["<all>", "<self>"])


def market_of(size: int, days: int = 10, ledger: str | None = None) -> Team:
    chance = random.Random(1)
    traders = [Trader(name=f"Trader {n}", value=chance.uniform(5, 20), watch="Bell") for n in range(size)]
    return Team([Auctioneer(days=days), *traders], env=Environment(state=Market()), ledger=ledger)


team = market_of(20)

if __name__ == "__main__":
    result = team.run_sync(idea="Open the market.", n_round=30)
    print(f"Prices: {result.output}")
    print(f"Still trading: {len(team.env.roles) - 1}")
