; The part of the thread pool that only Linux has: keeping its workers on CPUs of their own.

declare i32 @sched_getcpu()
declare i32 @sched_getaffinity(i32, $size_t, ptr)
declare i32 @sched_setaffinity(i32, $size_t, ptr)

@cpus = internal global [$max_threads x i32] zeroinitializer, align 64 ; where each worker last was

; Linux may wake a thread on its waker's CPU, and leave both there for seconds while another CPU
; idles. So a worker that shares its CPU with one of a lower number moves, if it has anywhere to go.
; It is not pinned: it gets its whole affinity mask back at once.
define internal void @keep_apart(i64 %worker) #0 {
start:
  %allowed = alloca [128 x i8], align 8
  %vacant = alloca [128 x i8], align 8
  %cpu = call i32 @note_cpu(i64 %worker)
  br label %search
search:
  %other = phi i64 [ 0, %start ], [ %next_other, %compare ]
  %is_alone = icmp eq i64 %other, %worker
  br i1 %is_alone, label %done, label %compare
compare:
  %theirs = call i32 @cpu_of(i64 %other)
  %next_other = add i64 %other, 1
  %is_shared = icmp eq i32 %theirs, %cpu
  br i1 %is_shared, label %ask, label %search
ask:
  %status = call i32 @sched_getaffinity(i32 0, $size_t 128, ptr %allowed)
  call void @llvm.memcpy.p0.p0.i64(ptr %vacant, ptr %allowed, i64 128, i1 false)
  %is_known = icmp eq i32 %status, 0
  br i1 %is_known, label %strike, label %done
strike:
  %earlier = phi i64 [ 0, %ask ], [ %next_earlier, %strike ]
  %taken = call i32 @cpu_of(i64 %earlier)
  %eighth = lshr i32 %taken, 3
  %index = and i32 %eighth, 127
  %place = getelementptr i8, ptr %vacant, i32 %index
  %low = trunc i32 %taken to i8
  %others = call i8 @llvm.fshl.i8(i8 -2, i8 -2, i8 %low)
  %bits = load i8, ptr %place
  %fewer = and i8 %bits, %others
  store i8 %fewer, ptr %place
  %next_earlier = add i64 %earlier, 1
  %has_all = icmp eq i64 %next_earlier, %worker
  br i1 %has_all, label %move, label %strike
move:
  %refusal = call i32 @sched_setaffinity(i32 0, $size_t 128, ptr %vacant) ; as when no CPU is vacant
  %has_moved = icmp eq i32 %refusal, 0
  br i1 %has_moved, label %release, label %done
release:
  call i32 @sched_setaffinity(i32 0, $size_t 128, ptr %allowed)
  call i32 @note_cpu(i64 %worker)
  br label %done
done:
  ret void
}

define internal i32 @cpu_of(i64 %worker) alwaysinline #0 {
  %slot = getelementptr i32, ptr @cpus, i64 %worker
  %cpu = load atomic i32, ptr %slot monotonic, align 4
  ret i32 %cpu
}

; It writes only a change, so that the table stays in every core's cache.
define internal i32 @note_cpu(i64 %worker) #0 {
  %cpu = call i32 @sched_getcpu()
  %before = call i32 @cpu_of(i64 %worker)
  %is_same = icmp eq i32 %cpu, %before
  br i1 %is_same, label %done, label %write
write:
  %slot = getelementptr i32, ptr @cpus, i64 %worker
  store atomic i32 %cpu, ptr %slot monotonic, align 4
  br label %done
done:
  ret i32 %cpu
}
