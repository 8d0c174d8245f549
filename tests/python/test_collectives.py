import functools
import itertools
import operator

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp

import standin
from ranks import meet, on_each_device, on_ranks, same

RANKS = range(3)
LAYOUTS = {
    "dense": lambda tensor: tensor.clone(),
    "transposed": lambda tensor: tensor.t().contiguous().t(),
    "with gaps": lambda tensor: tensor.repeat_interleave(2, dim=-1)[..., ::2],
}


def values(rank, rows=2, columns=5):
    return torch.arange(rows * columns, dtype=torch.float32).view(rows, columns) + 100 * rank


def every_form():
    """Each layout, with some columns and with none, blocking and not."""
    for lay_out, columns, async_op in itertools.product(LAYOUTS.values(), (5, 0, 70_001), (False, True)):

        def make(rank, rows=2, lay_out=lay_out, columns=columns):
            return lay_out(values(rank, rows, columns))

        def run(function, *arguments, async_op=async_op, **options):
            work = function(*arguments, async_op=async_op, **options)
            assert (work is not None) == async_op
            if work:
                assert work.wait()

        yield make, run


@on_each_device(3)
def test_rooted_collectives(device):
    me = dist.get_rank()
    for (make, run), root in itertools.product(every_form(), (0, 2)):
        run(dist.broadcast, tensor := make(me), root)
        same(tensor, make(root))
        run(dist.reduce, tensor := make(me), root)
        same(tensor, sum(map(make, RANKS)) if me == root else make(me))
        blocks = [make(9) for _ in RANKS] if me == root else None
        run(dist.gather, make(me), blocks, root)
        same(blocks, list(map(make, RANKS)) if me == root else None)
        run(dist.scatter, tensor := make(9), blocks, root)
        same(tensor, make(me))
        if hasattr(dist, "gather_single"):
            run(dist.gather_single, make(me), whole := make(9, 6), root)
            same(whole, torch.cat(list(map(make, RANKS))) if me == root else make(9, 6))


@on_each_device(3)
def test_even_collectives_in_list_and_tensor_form(device):
    me = dist.get_rank()
    for make, run in every_form():
        run(dist.all_reduce, tensor := make(me))
        same(tensor, sum(map(make, RANKS)))

        run(dist.all_gather, blocks := [make(9) for _ in RANKS], make(me))
        same(blocks, list(map(make, RANKS)))
        run(dist.all_gather_into_tensor, whole := make(9, 6), make(me))
        same(whole, torch.cat(blocks))
        run(dist.all_gather_into_tensor, stacked := torch.stack([make(9)] * 3), make(me))
        same(stacked, torch.stack(blocks))

        for function, cut in (
            (dist.reduce_scatter_tensor, lambda x: x),
            (dist.reduce_scatter, lambda x: list(x.chunk(3))),
        ):
            run(function, tensor := make(9), cut(whole := make(me, 6)))
            same(tensor, sum(make(rank, 6) for rank in RANKS).chunk(3)[me])
            same(whole, make(me, 6))

        for function, cut in (
            (dist.all_to_all_single, lambda x: x),
            (dist.all_to_all, lambda x: list(x.chunk(3))),
        ):
            run(function, cut(whole := make(9, 6)), cut(make(me, 6)))
            same(whole, torch.cat([make(rank, 6).chunk(3)[me] for rank in RANKS]))
        run(dist.barrier)


@on_each_device(3)
def test_uneven_collectives(device):
    me = dist.get_rank()
    for make, run in every_form():
        run(dist.all_gather, blocks := [make(9, rank) for rank in RANKS], make(me, me))
        same(blocks, [make(rank, rank) for rank in RANKS])

        run(dist.reduce_scatter, tensor := make(9, me), [make(me + rank, rank) for rank in RANKS])
        same(tensor, sum(make(me + rank, me) for rank in RANKS))

        # Rank i sends (i + 2j) % 4 rows to rank j.
        sent = [make(3 * me + to, (me + 2 * to) % 4) for to in RANKS]
        expected = [make(3 * source + me, (source + 2 * me) % 4) for source in RANKS]
        run(dist.all_to_all, blocks := [make(9, len(block)) for block in expected], sent)
        same(blocks, expected)
        sizes = list(map(len, expected)), list(map(len, sent))
        run(dist.all_to_all_single, whole := make(9, sum(sizes[0])), torch.cat(sent), *sizes)
        same(whole, torch.cat(expected))


@on_each_device(3)
def test_in_place_gather_and_scatter(device):
    me = dist.get_rank()
    whole = values(me, 3)
    dist.all_gather_into_tensor(whole, whole[me])
    same(whole, gathered := torch.stack([values(rank, 3)[rank] for rank in RANKS]))
    dist.reduce_scatter_tensor(whole[me], whole)
    same(whole[me], 3 * gathered[me])


@on_each_device(3)
def test_every_dtype_moves(device):
    me = dist.get_rank()
    dtypes = {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
    dtypes = sorted(
        (each for each in dtypes if "qint" not in str(each) and "quint" not in str(each)), key=str
    )
    assert len(dtypes) > 30

    def make(rank, dtype):
        bits = (torch.arange(6 * dtype.itemsize) * 7 + 31 * rank).to(torch.uint8)
        return (bits % 2 if dtype == torch.bool else bits).view(dtype)

    for dtype in dtypes:
        dist.broadcast(tensor := make(me, dtype), 1)
        same(tensor.view(torch.uint8), make(1, dtype).view(torch.uint8))
        dist.all_gather(blocks := [make(9, dtype) for _ in RANKS], make(me, dtype))
        same([each.view(torch.uint8) for each in blocks], [make(r, dtype).view(torch.uint8) for r in RANKS])
        dist.all_to_all_single(tensor, make(me, dtype))
        same(
            tensor.view(torch.uint8),
            torch.cat([make(r, dtype).view(torch.uint8).chunk(3)[me] for r in RANKS]),
        )


@on_each_device(3)
def test_operators_on_each_dtype(device):
    def make(rank):
        return torch.tensor([[1, 2, 0, 3], [1, 1, 3, 1], [1, 3, 0, 2]][rank])

    def expect(op, dtype, expected):
        for async_op in (False, True):
            tensor = make(dist.get_rank()).to(dtype)
            if work := dist.all_reduce(tensor, op, async_op=async_op):
                work.wait()
            same(tensor.to(torch.complex128), expected.to(dtype).to(torch.complex128))

    def fold(function, dtype=torch.int64):
        return functools.reduce(function, (make(rank).to(dtype) for rank in RANKS))

    integers = [
        torch.int8,
        torch.uint8,
        torch.int16,
        torch.uint16,
        torch.int32,
        torch.uint32,
        torch.int64,
        torch.uint64,
    ]
    floats = [
        torch.float16,
        torch.bfloat16,
        torch.float32,
        torch.float64,
        torch.float8_e4m3fn,
        torch.float8_e5m2,
    ]
    arithmetic = {
        ReduceOp.SUM: torch.add,
        ReduceOp.PRODUCT: torch.mul,
        ReduceOp.MIN: torch.minimum,
        ReduceOp.MAX: torch.maximum,
    }
    bitwise = {ReduceOp.BAND: operator.and_, ReduceOp.BOR: operator.or_, ReduceOp.BXOR: operator.xor}
    for dtype in integers + floats:
        for op, function in (arithmetic | bitwise if dtype in integers else arithmetic).items():
            expect(op, dtype, fold(function))
        expect(ReduceOp.AVG, dtype, fold(torch.add) // 3)
    for op, function in (arithmetic | bitwise).items():
        expect(op, torch.bool, fold(function, torch.bool))
    expect(ReduceOp.SUM, torch.complex64, fold(torch.add))
    for factor in (0.5, torch.tensor([0.5])):
        expect(dist._make_nccl_premul_sum(factor), torch.float32, fold(torch.add) / 2)
        expect(dist._make_nccl_premul_sum(factor), torch.bfloat16, fold(torch.add) / 2)


@on_each_device(3)
def test_tensors_that_are_not_plain(device):
    me, total = dist.get_rank(), sum(map(values, RANKS))
    dist.all_reduce(parameter := torch.nn.Parameter(LAYOUTS["transposed"](values(me))))
    same(parameter.detach(), total)
    with torch.inference_mode():
        tensor = LAYOUTS["transposed"](values(me))
        dist.all_reduce(tensor, async_op=True).get_future().wait()
    same(tensor, total)
    dist.all_reduce(tensor := functional.all_reduce(values(me), "sum", dist.group.WORLD))
    same(tensor + 0, 3 * total)


@pytest.mark.skipif(standin.IS_LOADED, reason="PyTorch's sparse kernels do not run on the stand-in")
@on_each_device(3)
def test_sparse_tensors(device):
    def sparse(rank):
        return torch.sparse_coo_tensor([[0, 3][:rank]], values(rank, rank), (4, 5), check_invariants=True)

    dist.all_reduce(tensor := sparse(dist.get_rank()))
    same(tensor.to_dense(), sum(sparse(rank).to_dense() for rank in RANKS))


@on_each_device(3)
def test_coalescing(device):
    me, total = dist.get_rank(), sum(map(values, RANKS))
    for on, async_ops in itertools.product((None, values(0).device), (False, True)):
        sums, gathered, shares = (
            [values(me), values(me).long()],
            [values(9, 6), values(9, 6)],
            [values(9), values(9)],
        )
        managers = []
        for add in (
            lambda i, sums=sums: dist.all_reduce(sums[i]),
            lambda i, gathered=gathered: dist.all_gather_into_tensor(gathered[i], values(me + i)),
            lambda i, shares=shares: dist.reduce_scatter_tensor(shares[i], values(me + i).repeat(3, 1)),
        ):
            with dist._coalescing_manager(device=on, async_ops=async_ops) as manager:
                add(0)
                add(1)
            managers.append(manager)
        for manager in managers:
            manager.wait()
        same(sums, [total, total.long()])
        same(gathered, [torch.cat([values(rank + i) for rank in RANKS]) for i in (0, 1)])
        same(shares, [total, total + 300])

    with dist._coalescing_manager(device=total.device):
        dist.broadcast(first := values(me), 1)
        dist.send(values(me, 1000, 1000), (me + 1) % 3)
        dist.recv(second := values(9, 1000, 1000), (me - 1) % 3)
    same([first, second], [values(1), values((me - 1) % 3, 1000, 1000)])

    blocks = [[values(9), values(9, 1)] for _ in RANKS]
    dist.all_gather_coalesced(blocks, [values(me), values(me, 1)])
    same(blocks, [[values(rank), values(rank, 1)] for rank in RANKS])
    dist.all_reduce_coalesced(sums := [values(me), values(me)], ReduceOp.MAX)
    same(sums, [values(2), values(2)])


@on_each_device(3)
def test_functional_collectives(device):
    me, world = dist.get_rank(), dist.group.WORLD
    same(functional.all_reduce(values(me), "avg", world).wait(), values(1))
    same(functional.broadcast(values(me), 2, world).wait(), values(2))
    same(
        functional.all_gather_tensor(values(me), 0, world).wait(),
        gathered := torch.cat(list(map(values, RANKS))),
    )
    same(functional.reduce_scatter_tensor(gathered, "sum", 0, world).wait(), 3 * values(me))
    same(functional.all_to_all_single(gathered, None, None, world).wait(), values(me).repeat(3, 1))
    if torch.__version__ >= (2, 14):
        operators = torch.ops._c10d_functional
        output = operators.all_gather_into_tensor_out(values(me), 3, world.group_name, out=values(9, 6))
        same(operators.wait_tensor(output), gathered)


@on_ranks(3)
def test_object_collectives():
    me = dist.get_rank()
    objects = [{"rank": rank, "text": "é" * 1000 * rank} for rank in RANKS]
    dist.all_gather_object(gathered := [None] * 3, objects[me])
    assert gathered == objects
    dist.gather_object(objects[me], gathered := [None] * 3 if me == 1 else None, dst=1)
    assert gathered == (objects if me == 1 else None)
    dist.scatter_object_list(mine := [None], gathered, src=1)
    assert mine == [objects[me]]
    dist.broadcast_object_list(mine, src=2)
    assert mine == [objects[2]]
    if me == 0:
        dist.send_object_list(objects, dst=2)
    if me == 2:
        dist.recv_object_list(received := [None] * 3, src=0)
        assert received == objects


@on_ranks(2)
def test_async_work_goes_on_in_the_background():
    me, tensors = (
        dist.get_rank(),
        [LAYOUTS["transposed"](values(dist.get_rank(), 300, 1000)) for _ in range(4)],
    )
    total = values(0, 300, 1000) + values(1, 300, 1000)
    if me == 1:
        meet("started")
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    if me == 0:
        assert not any(work.is_completed() or work.get_future().done() for work in works)
        meet("started")
        meet("ended")  # rank 1 ends while rank 0 is outside Tutti
    for work, tensor in reversed(list(zip(works, tensors, strict=True))):
        assert work.get_future().wait()[0] is tensor
        assert work.is_completed()
        same(work.result(), [total])
    if me == 1:
        meet("ended")


@on_each_device(2)
def test_a_callback_can_wait_for_another_future(device):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    future = dist.all_reduce(values(dist.get_rank(), 1000, 1000), async_op=True).get_future()
    same(future.then(again).wait(), 2 * (values(0, 1000, 1000) + values(1, 1000, 1000)))


@on_ranks(3)
def test_bad_arguments_are_refused_and_leave_the_group_usable():
    world = dist.group.WORLD
    for text, call in {
        "output list has 2 tensors, but the group has 3": lambda: dist.all_gather([values(0)] * 2, values(0)),
        "output tensor has 10 elements, but must have 30": lambda: dist.all_gather_into_tensor(
            values(0), values(0)
        ),
        "torch.float32 and of torch.int32": lambda: dist.all_gather_into_tensor(
            values(0, 6).int(), values(0)
        ),
        "2 rows do not divide among 3": lambda: dist.all_to_all_single(values(0), values(0)),
        r"input_split_sizes is \[1, 1, 1\]": lambda: dist.all_to_all_single(
            values(0, 3), values(0), None, [1, 1, 1]
        ),
        "takes integers, but datatype is float32": lambda: dist.all_reduce(values(0), ReduceOp.BOR),
        "AVG cannot reduce torch.bool": lambda: dist.all_reduce(values(0).bool(), ReduceOp.AVG),
        "root is 3, but must be from 0 to 2": lambda: world.broadcast(values(0), 3),
        "tag is -1": lambda: dist.isend(values(0), 0, tag=-1),
    }.items():
        with pytest.raises((ValueError, TypeError, dist.DistBackendError), match=f"^tutti: .*{text}"):
            call()
        dist.all_reduce(tensor := torch.ones(1))
        assert tensor == 3
