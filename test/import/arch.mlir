// A file that names another chip than the target gets one warning for each such chip.
// RUN: attn-opt %s -o %t.hsaco --explain 2>&1 >/dev/null | FileCheck %s --implicit-check-not=warning: --check-prefixes=CHECK,NOT-90A
// RUN: attn-opt %s --emit=plan --arch=gfx90a:xnack+ 2>&1 | FileCheck %s --implicit-check-not=warning: --check-prefixes=CHECK,NOT-942
// RUN: attn-opt %s --emit=plan --verify-diagnostics 2>&1 | FileCheck %s --implicit-check-not=warning: --check-prefixes=CHECK,NOT-90A
// RUN: attn-run %s --func=plain --device=emu 2>&1 | FileCheck %s --implicit-check-not=warning: --check-prefixes=CHECK,NOT-90A

// The name changes no byte of the code object, and printed IR does without it.
// RUN: attn-opt %s --pass-pipeline= -o %t.ir 2>&1 | count 0
// RUN: attn-opt %t.ir -o %t.printed.hsaco 2>&1 | count 0
// RUN: cmp %t.hsaco %t.printed.hsaco

// CHECK: arch.mlir:[[@LINE+1]]:32: warning: this was written for gfx1201, but is being compiled for gfx9
module attributes {mhal.arch = "amdgcn-amd-amdhsa:gfx1201"} {
  func.func @plain(%x: f32) attributes {rock.kernel = "mixr", rock.arch = "gfx1201"} { return %x }

  // NOT-90A: arch.mlir:[[@LINE+1]]:{{.*}} warning: this was written for gfx90a, but is being compiled for gfx942
  func.func @features(%x: f32) attributes {kernel, arch = "gfx90a:sramecc+:xnack-"} { return %x }

  // NOT-942: arch.mlir:[[@LINE+4]]:{{.*}} warning: this was written for gfx942, but is being compiled for gfx90a
  "func.func"() <{function_type = (f32) -> f32, sym_name = "generic"}> ({
  ^bb0(%x: f32):
    "func.return"(%x) : (f32) -> ()
  }) {rock.arch = "gfx942"} : () -> ()

  func.func @no_chip(%x: f32) attributes {arch = "", rock.arch = 3, other = "gfx908"} { return %x }
}
