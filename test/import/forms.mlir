// RUN: attn-opt %s --pass-pipeline= | FileCheck %s

#place = loc("model.py":3:4)
#order = array<i32: 1, 0>
#table = dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
#unused = affine_set<(d0) : (d0 - 2 >= 0)>
!square = tensor<2x2xi32>

// CHECK-LABEL: func.func @annotated(%arg0: tensor<2x2xi32>) -> tensor<2x2xi32> {
// CHECK-NEXT:    %0 = attn.constant dense<{{\[}}[1, 2], [3, 4]]> : tensor<2x2xi32>
// CHECK-NEXT:    %1 = attn.transpose %0 [1, 0]
// CHECK-NEXT:    %2 = attn.add %arg0, %1
module @outer attributes {note = "a } in a string", map = affine_map<(d0) -> (d0)>} {
  module {
    func.func private @annotated(%x: !square {mhal.read_access} loc(#place))
        -> (!square {mhal.write_access}) attributes {kernel, num_cu = 304 : i64} {
      %0 = arith.constant #table loc(fused[#place, "x"("y.py":1:1)])
      %1 = tosa.transpose %0 {perms = #order} : (!square) -> !square
      %2 = "tosa.add"(%x, %1) {perf_config = "attn:v1:1,2"} : (!square, !square) -> (!square)
      func.return %2 : !square loc(unknown)
    } loc(#place)
  }
}

// -----

// The generic form from before MLIR had properties.
// CHECK-LABEL: func.func @generic(%arg0: tensor<2xf16>) -> tensor<2xf16> {
// CHECK-NEXT:    %0 = attn.constant -inf : tensor<2xf16>
// CHECK-NEXT:    %1 = attn.max %arg0, %0
"builtin.module"() ({
  "func.func"() ({
  ^bb0(%arg0: tensor<2xf16>):
    %0 = "tosa.const"() {value = dense<0xFC00> : tensor<2xf16>} : () -> tensor<2xf16>
    %1 = "tosa.maximum"(%arg0, %0) : (tensor<2xf16>, tensor<2xf16>) -> tensor<2xf16>
    "func.return"(%1) : (tensor<2xf16>) -> ()
  }) {function_type = (tensor<2xf16>) -> tensor<2xf16>, sym_name = "generic"} : () -> ()
}) : () -> ()

// -----

// CHECK-LABEL: func.func @constants(
// CHECK-NEXT:    attn.constant dense<[1.0, -2.0]> : tensor<2xf32>
// CHECK-NEXT:    attn.constant dense<[258, -1]> : tensor<2xi16>
// CHECK-NEXT:    attn.constant 258 : tensor<3xi16>
// CHECK-NEXT:    attn.constant dense<[true, false, true, false, false, false, false, false, true]>
// CHECK-NEXT:    attn.constant dense<[true, false, true]>
// CHECK-NEXT:    attn.constant dense<[-1, 1]> : tensor<2xi8>
// CHECK-NEXT:    attn.constant 1.0 : tensor<1x5x75352x75352xf16>
// CHECK-NEXT:    attn.constant 0 : tensor<0x4xi32>
// CHECK-NEXT:    attn.constant true : i1
// CHECK-NEXT:    attn.constant -9223372036854775808 : i64
func.func @constants() -> tensor<2xf32> {
  %resource = "tosa.const"() <{values = dense_resource<weights.0> : tensor<2xf32>}> : () -> tensor<2xf32>
  %hex = arith.constant dense<"0x0201FFFF"> : tensor<2xi16>
  %hex_splat = arith.constant dense<"0x0201"> : tensor<3xi16>
  %bits = arith.constant dense<"0x0501"> : tensor<9xi1>
  %bytes = arith.constant dense<"0x0100FF"> : tensor<3xi1>
  %unsigned = arith.constant dense<[255, 0x1]> : tensor<2xi8>
  %huge = arith.constant dense<1.> : tensor<1x5x75352x75352xf16>
  %empty = arith.constant dense<> : tensor<0x4xi32>
  %flag = arith.constant true
  %least = arith.constant -9223372036854775808 : index
  return %resource : tensor<2xf32>
}

{-#
  dialect_resources: {
    builtin: {
      other: "0x0100000000",
      weights.0: "0x040000000000803F000000C0"
    }
  }
#-}

// -----

// A later module has resources of its own.
// CHECK-LABEL: func.func @later(
// CHECK-NEXT:    attn.constant 7 : tensor<1xi8>
func.func @later() -> tensor<1xi8> {
  %0 = arith.constant dense_resource<other> : tensor<1xi8>
  return %0 : tensor<1xi8>
}
{-# dialect_resources: {builtin: {other: "0x0100000007"}} #-}

// -----

// CHECK-LABEL: func.func @strides(
// CHECK-SAME:      %arg0: tensor<2x3xf16, strided<[1, 2]>>, %arg1: tensor<2x3xf16, strided<[0, 1]>>,
// CHECK-SAME:      %arg2: tensor<1x3xf16>) -> tensor<2x3xf16, strided<[8, 1]>> {
// CHECK-NEXT:    %0 = attn.constant 2.0 : tensor<2x3xf16>
func.func @strides(%a: !migraphx.shaped<2x3xf16, 1x2>, %b: !migraphx.shaped<2x3xf16, 0x1>,
                   %c: !migraphx.shaped<1x3xf16, 0x1>) -> !migraphx.shaped<2x3xf16, 8x1> {
  %0 = migraphx.literal(dense<2.0> : tensor<1xf16>) : <2x3xf16, 0x0>
  %1 = migraphx.add %a, %b : <2x3xf16, 1x2>, <2x3xf16, 0x1> -> <2x3xf16, 3x1>
  %2 = "migraphx.mul"(%1, %0) : (!migraphx.shaped<2x3xf16, 3x1>, !migraphx.shaped<2x3xf16, 0x0>) -> !migraphx.shaped<2x3xf16, 8x1>
  return %2 : !migraphx.shaped<2x3xf16, 8x1>
}

// -----

// CHECK-LABEL: func.func @dynamic(%arg0: tensor<?x6xf32>)
// CHECK:         attn.reshape %arg0 [dim(%arg0, 0) * 6] : tensor<?xf32>
// CHECK:         attn.reshape %{{.*}} [2, dim(%arg0, 0) * 3] : tensor<2x?xf32>
func.func @dynamic(%x: tensor<?x6xf32>) -> tensor<2x?xf32> {
  %0 = tensor.collapse_shape %x [[0, 1]] : tensor<?x6xf32> into tensor<?xf32>
  %1 = tensor.expand_shape %0 [[0, 1]] : tensor<?xf32> into tensor<2x?xf32>
  return %1 : tensor<2x?xf32>
}
