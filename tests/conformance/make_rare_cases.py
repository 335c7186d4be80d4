#!/usr/bin/env python3
"""Writes cases/rare.jsonl.xz: the maths, flow and list ops that no other suite holds.

The answers are TensorFlow's. For an op that it has retired or has no CPU kernel for, they are those of a graph of
current ops, whose nodes are then renamed. Needs the tensorflow-cpu package.
"""
# Each function is used before its loop moves on.
# ruff: noqa: B023

import base64
import functools

import numpy as np
from make_network_cases import case, cases, floats, write_suite
from reference import tf, v1

ops = tf.raw_ops


def edit_last_graph(edit):
    graph = v1.GraphDef.FromString(base64.b64decode(cases[-1]["files"]["graph.pb"]))
    for node in graph.node:
        edit(node)
    cases[-1]["files"]["graph.pb"] = base64.b64encode(graph.SerializeToString(deterministic=True)).decode()
    cases[-1]["ops"] = sorted({node.op for node in graph.node})


def renamed(name, function, *feeds, names, dropped=None):
    """`names` maps the ops that `function` builds to those of the case. `dropped` gives an input that the latter lack."""

    def rename(node):
        if node.op in names:
            node.op = names[node.op]
            if node.op in (dropped or {}):
                del node.input[dropped[node.op]]

    case(name, function, *feeds)
    edit_last_graph(rename)


def complexes(*shape):
    return (floats(*shape) + 1j * floats(*shape)).astype(np.complex64)


def arithmetic():
    x, y = floats(2, 3), floats(2, 3)
    case("AccumulateNV2", lambda x, y: ops.AccumulateNV2(inputs=[x, y, x], shape=[2, 3]), x, y, wrt=(0, 1))
    case("ApproximateEqual", lambda x, y: ops.ApproximateEqual(x=x, y=y, tolerance=0.5), x, y)
    case("NextAfter", lambda x, y: tf.bitcast(ops.NextAfter(x1=x, x2=y), tf.int32), np.float32([0, 1, -1, 2]), np.float32([-1, 2, 0, 2]))
    a, b = floats(6, low=0.2, high=9), floats(6, low=0.2, high=9)
    case("IgammaGradA", lambda a, x: ops.IgammaGradA(a=a, x=x), a, b)
    case("RandomGammaGrad", lambda a, x: ops.RandomGammaGrad(alpha=a, sample=x), a, b)
    case("SparseMatMul", lambda a, b: ops.SparseMatMul(a=a, b=b, transpose_b=True, a_is_sparse=True), x, y, wrt=(0, 1))
    ids = np.int32([0, 0, 2, 2])
    for kind in ("Max", "Min", "Prod", "Sum"):
        op = f"UnsortedSegment{kind}"
        segments = functools.partial(getattr(ops, op), segment_ids=ids, num_segments=4)
        renamed(f"Segment{kind}V2", lambda x: segments(data=x), floats(4, 2), names={op: f"Segment{kind}V2"})
    for name in ("MeanGradV2", "SqrtNGrad", "SqrtNGradV2", "SumGrad", "SumGradV2"):
        op, rows = getattr(ops, f"SparseSegment{name}"), {"dense_output_dim0" if "V2" in name else "output_dim0": 6}
        case(
            f"SparseSegment{name}",
            lambda dy, i, ids: op(grad=dy, indices=i, segment_ids=ids, **rows),
            floats(3, 2),
            4 - ids * [1, 1, 1, 0],
            ids,
        )


def fourier():
    z = complexes(2, 2, 3, 4)
    for name in ("FFT", "IFFT", "FFT2D", "IFFT2D", "FFT3D", "IFFT3D"):
        if "3D" in name:
            case(name, lambda z: getattr(ops, name)(input=z), z)
        renamed(f"Batch{name}", lambda z: getattr(ops, name)(input=z), z[0], names={name: f"Batch{name}"})
    lengths, axes = [2, 3, 6], [-3, -2, -1]
    for name, x in (("RFFT", z.real), ("IRFFT", z)):

        def three_axes(x):
            return getattr(ops, f"{name}3D")(input=x, fft_length=lengths)

        x = np.concatenate([x, x[..., :3]], -1) if name == "RFFT" else x
        case(f"{name}3D", three_axes, x)
        case(f"{name}ND", lambda x: getattr(ops, f"{name}ND")(input=x, fft_length=lengths, axes=axes), x, same_as=three_axes)
    for name in ("FFT", "IFFT"):
        stand_in = getattr(tf.signal, f"{name.lower()}2d")
        case(f"{name}ND", lambda z: getattr(ops, f"{name}ND")(input=z, fft_length=[3, 4], axes=[-2, -1]), z[0], same_as=stand_in)


def linear_algebra():
    root, rhs = floats(2, 3, 3), floats(2, 3, 2)
    a = root @ root.transpose(0, 2, 1) + np.eye(3, dtype=np.float32)
    for op, function in {
        "Cholesky": tf.linalg.cholesky,
        "MatrixDeterminant": tf.linalg.det,
        "MatrixInverse": tf.linalg.inv,
        "MatrixSolve": lambda a: tf.linalg.solve(a, rhs),
        "MatrixSolveLs": lambda a: ops.MatrixSolveLs(matrix=a, rhs=rhs, l2_regularizer=0.5),
        "MatrixTriangularSolve": lambda a: tf.linalg.triangular_solve(a, rhs),
        "SelfAdjointEigV2": lambda a: [tf.abs(y) for y in tf.linalg.eigh(a)],  # The signs of vectors are arbitrary.
        "Svd": lambda a: [tf.abs(y) for y in tf.linalg.svd(a)],
    }.items():
        renamed(f"Batch{op}", function, a, names={op: f"Batch{op}"})

    def stacked_eigh(a):
        values, vectors = tf.linalg.eigh(a)
        return tf.abs(tf.concat([values[:, None], vectors], 1))

    for op in ("SelfAdjointEig", "BatchSelfAdjointEig"):
        case(op, lambda a: tf.abs(ops.Cholesky(input=a)), a, same_as=stacked_eigh)
        edit_last_graph(lambda node: setattr(node, "op", op if node.op == "Cholesky" else node.op))

    factor, dy = np.linalg.cholesky(a), np.tril(floats(2, 3, 3))
    case("CholeskyGrad", lambda factor, dy: ops.CholeskyGrad(l=factor, grad=dy), factor, dy)
    renamed(
        "BatchCholeskyGrad", lambda factor, dy: ops.CholeskyGrad(l=factor, grad=dy), factor, dy, names={"CholeskyGrad": "BatchCholeskyGrad"}
    )
    for lower in (False, True):
        solve = ops.BandedTriangularSolve
        case(f"BandedTriangularSolve/lower-{lower}", lambda a, b: solve(matrix=a, rhs=b, lower=lower), a[:, :2] + 4, rhs, wrt=(0, 1))
    bands = [floats(2, 1, 3) for _ in range(3)]
    case(
        "TridiagonalMatMul",
        lambda a, b, c, x: ops.TridiagonalMatMul(superdiag=a, maindiag=b, subdiag=c, rhs=x),
        *bands,
        rhs,
        wrt=(0, 1, 2, 3),
    )
    case("MatrixLogarithm", lambda a: ops.MatrixLogarithm(input=a), a + 0.3 * complexes(2, 3, 3))

    def eigenpairs(a):
        """What does not depend on their order and scale."""
        values, vectors = ops.Eig(input=a, Tout=tf.complex64)
        return tf.sort(tf.math.real(values)), 1 + vectors * values[:, None] - tf.cast(a, tf.complex64) @ vectors

    case("Eig", eigenpairs, root)


def layouts():
    for source, target in [("NHWC", "NCHW"), ("NCDHW", "NDHWC"), ("HWNC", "WCNH")]:
        formats, rank = {"src_format": source, "dst_format": target}, len(source)
        case(f"DataFormatDimMap/{source}", lambda x: ops.DataFormatDimMap(x=x, **formats), np.arange(-rank, rank).reshape(2, -1))
        sizes = np.arange(2 * rank, dtype=np.int32).reshape(rank, 2)
        case(
            f"DataFormatVecPermute/{source}",
            lambda x: [ops.DataFormatVecPermute(x=y, **formats) for y in (x, x[:, 0], x[2:], x[2:, 0])],
            sizes,
        )
    case("DataFormatVecPermute/error-length", lambda x: ops.DataFormatVecPermute(x=x), sizes[:3])


def long_strides():
    """SAME never pads by a negative amount, though TensorFlow's own 3-D kernels for the CPU do."""
    x, kernel, strides = floats(1, 3, 6, 3, 2), floats(1, 1, 1, 2, 2), [1, 3, 3, 3, 1]
    for name, function in {
        "Conv3D": lambda x, padding: ops.Conv3D(input=x, filter=kernel, strides=strides, padding=padding),
        "MaxPool3D": lambda x, padding: ops.MaxPool3D(input=x, ksize=[1] * 5, strides=strides, padding=padding),
    }.items():
        case(f"{name}/long-strides", lambda x: function(x, "SAME"), x, same_as=lambda x: function(x, "VALID"))


def in_order(*steps):
    """Runs each step after the one before, and gives all of their tensors."""
    results = []
    for step in steps:
        with tf.control_dependencies(tf.nest.flatten(results[-1:])):
            results.append(step())
    with tf.control_dependencies(tf.nest.flatten(results[-1:])):
        return [tf.identity(y) for y in tf.nest.flatten(results) if isinstance(y, tf.Tensor)]


def lists():
    def arrays(x):
        flow, rows, dtype = tf.constant(0.0), [0, 1, 2], {"dtype": tf.float32}
        a, b = ({"handle": ops.TensorArrayV3(size=3, clear_after_read=False, **dtype).handle, "flow_in": flow} for _ in range(2))

        def accumulate():
            gradient = a | {"handle": ops.TensorArrayGradV3(source="gradients", **a).grad_handle}
            writes = [lambda row=row: ops.TensorArrayWriteV3(index=1, value=row, **gradient) for row in (x[0], x[2])]
            return in_order(*writes, lambda: ops.TensorArrayReadV3(index=1, **gradient, **dtype))

        return in_order(
            lambda: ops.TensorArrayScatterV3(indices=rows, value=x, **a),
            lambda: ops.TensorArrayGatherV3(indices=rows, **a, **dtype),
            lambda: ops.TensorArraySplitV3(value=x, lengths=[2, 0, 1], **b),
            lambda: list(ops.TensorArrayConcatV3(**b, **dtype)),
            lambda: ops.TensorArraySizeV3(**a),
            accumulate,
            lambda: ops.TensorArrayCloseV3(handle=b["handle"]),
        )

    x = floats(3, 2)
    stems = [f"TensorArray{verb}" for verb in ("", "Close", "Concat", "Gather", "Grad", "Read", "Scatter", "Size", "Split", "Write")]
    first = {f"{stem}V3": stem for stem in stems}
    renamed("TensorArray", arrays, x, names=first)
    renamed("TensorArrayV2", arrays, x, names={new: f"{old}V2" for new, old in first.items()})
    whole = {"TensorArrayGatherV3": "TensorArrayPack", "TensorArrayScatterV3": "TensorArrayUnpack"}
    renamed("TensorArrayPack", arrays, x, names=first | whole, dropped=dict.fromkeys(whole.values(), 1))

    def widened_gradient(x):
        handle, flow = ops.TensorArrayV3(size=2, dtype=tf.float32, element_shape=[2])
        flow = ops.TensorArrayScatterV3(handle=handle, indices=[0, 1], value=x[:2], flow_in=flow)
        handle, flow = ops.TensorArrayGradWithShape(handle=handle, flow_in=flow, shape_to_prepend=[3], source="gradients")
        flow = ops.TensorArrayWriteV3(handle=handle, index=0, value=x, flow_in=flow)
        return [ops.TensorArrayReadV3(handle=handle, index=i, flow_in=flow, dtype=tf.float32) for i in range(2)]

    case("TensorArrayGradWithShape", widened_gradient, x)

    def stack(x):
        handle = ops.StackV2(max_size=-1, elem_type=tf.float32)
        pushes = [lambda y=y: ops.StackPushV2(handle=handle, elem=y) for y in (x, x[0])]
        return in_order(
            *pushes, *[lambda: ops.StackPopV2(handle=handle, elem_type=tf.float32)] * 2, lambda: ops.StackCloseV2(handle=handle)
        )

    case("StackCloseV2", stack, x)
    renamed("Stack", stack, x, names={f"Stack{verb}V2": f"Stack{verb}" for verb in ("", "Push", "Pop", "Close")}, dropped={"Stack": 0})


def flow():
    x = floats(2, 3)
    debug = ("DebugIdentity", "DebugIdentityV2", "DebugIdentityV3", "DebugGradientIdentity")
    for op in ("Snapshot", "DeepCopy", "GuaranteeConst", "Copy", "CopyHost", "XlaSharding", *debug):
        renamed(op, lambda x: ops.Snapshot(input=x), x, names={"Snapshot": op})
    case("DeviceIndex", lambda: [ops.DeviceIndex(device_names=names) for names in (["GPU", "CPU", "TPU"], ["GPU", "TPU"])])
    renamed("XlaOptimizationBarrier", lambda x: ops.IdentityN(input=[x, -x]), x, names={"IdentityN": "XlaOptimizationBarrier"})
    renamed("HostConst", lambda x: x + 2, x, names={"Const": "HostConst", "Placeholder": "PlaceholderV2"})

    def regrouped(x):
        graph, types = x.graph, [x.dtype] * 2
        listed = graph.create_op("_ArrayToList", [x, -x], name="list", attrs=attributes(T=x.dtype, N=2, out_types=types)).outputs
        return graph.create_op("_ListToArray", listed[::-1], name="array", attrs=attributes(T=x.dtype, N=2, Tin=types)).outputs

    case("ListToArray", regrouped, x)
    case("CheckNumericsV2", lambda x: ops.CheckNumericsV2(tensor=x, message="x"), x, wrt=(0,))
    case("CheckNumericsV2/error", lambda x: ops.CheckNumericsV2(tensor=1 / x, message="x"), x * 0)
    case("ToBool", lambda x: [ops.ToBool(input=y) for y in (x, x[:0], x[0, 0], x[0, 0] * 0, "", "no")], x)
    case("FakeParam", lambda: tf.shape(ops.FakeParam(dtype=tf.float32, shape=[2, 3])))
    case("Timestamp", lambda: ops.Timestamp() > 1.7e9)
    case("Print", lambda x: in_order(lambda: ops.Print(input=x, data=[x], message="x: "), lambda: ops.PrintV2(input="done")), x)

    def concrete(function, *dtypes):
        return tf.function(function, autograph=False).get_concrete_function(*(tf.TensorSpec(None, dtype) for dtype in dtypes))

    body = concrete(lambda i, y: y * 2 + tf.cast(i, y.dtype), tf.int32, tf.float32)
    case("For", lambda x: [ops.For(start=a, limit=b, delta=c, input=[x], body=body) for a, b, c in [(1, 6, 2), (3, 0, -1), (2, 2, 1)]], x)
    double, negate = concrete(lambda y: y * 2, tf.float32), concrete(lambda y: -y, tf.float32)
    small = concrete(lambda y: tf.norm(y) < 9, tf.float32)
    batching = {"num_batch_threads": 1, "max_batch_size": 4, "batch_timeout_micros": 1}
    case("BatchFunction", lambda x: ops.BatchFunction(in_tensors=[x], captured_tensors=[], f=double, Tout=[x.dtype], **batching), x)

    def functional(x):
        return ops.While(
            input=ops.If(cond=x[0, 0] > 0, input=[x], Tout=[x.dtype], then_branch=double, else_branch=negate), cond=small, body=double
        )

    renamed("IfAndWhile", functional, x, names={"If": "_If", "While": "_While"})

    def references(x):
        """A TF1 loop that carries a variable itself, and adds to it."""
        total = ops.VariableV2(shape=x.shape if x.shape.is_fully_defined() else None, dtype=x.dtype)
        with tf.control_dependencies([ops.Assign(ref=total, value=x, validate_shape=False)]):
            alias = ops.DebugGradientRefIdentity(input=ops.RefIdentity(input=total))

        def step(i, ref):
            with tf.control_dependencies([ops.AssignAdd(ref=ref, value=x)]):
                return i + 1, ops.RefIdentity(input=ref)

        v1.disable_control_flow_v2()
        count, alias = v1.while_loop(lambda i, _: i < 3, step, [0, alias], parallel_iterations=1)
        v1.enable_control_flow_v2()
        return in_order(lambda: count, lambda: tf.identity(alias))

    case("RefEnter", references, x)


def attributes(**values):
    def encoded(value):
        if isinstance(value, list):
            return v1.AttrValue(list={"type": [dtype.as_datatype_enum for dtype in value]})
        return v1.AttrValue(type=value.as_datatype_enum) if isinstance(value, tf.DType) else v1.AttrValue(i=value)

    return {key: encoded(value) for key, value in values.items()}


def main():
    groups = (arithmetic, fourier, linear_algebra, layouts, long_strides, lists, flow)
    write_suite("rare", groups, __doc__)


if __name__ == "__main__":
    main()
