; What stands for pool.ll on a target with no threads, and perhaps no atomic instructions.

define internal i64 @raise_flag(ptr %flag) alwaysinline #0 {
  %before = load i64, ptr %flag
  store i64 1, ptr %flag
  ret i64 %before
}

define i32 @tensormill_parallel_for(ptr %context, ptr %body, ptr %closure, i64 %extent) #0 {
  %status = call i32 %body(ptr %context, ptr %closure, i64 0, i64 %extent, i64 0)
  ret i32 %status
}
