"""How a run is cut into blocks."""

from hypothesis import given, strategies

from roosig.sampling.blocks import BlockSizes
from unit.support import seeded


@seeded
@given(strategies.integers(32, 5000), strategies.integers(32, 1000), strategies.integers(1, 100_000))
def test_blocks_tile_a_run_and_begin_a_longer_one(largest, first, total):
    sizes = BlockSizes(largest, first)
    blocks, longer = list(sizes.blocks(total)), list(sizes.blocks(2 * total))
    ends = [block.start + block.size for block in blocks]
    assert [block.start for block in blocks] == [0, *ends[:-1]]
    assert ends[-1] == total
    assert all(0 < block.size <= largest for block in blocks)
    assert blocks[:-1] == longer[: len(blocks) - 1]
