; The thread pool, for a system that has POSIX threads.

declare i32 @getpid()
declare i32 @sched_yield()
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)

define internal i64 @raise_flag(ptr %flag) alwaysinline #0 {
  %before = atomicrmw xchg ptr %flag, i64 1 seq_cst
  ret i64 %before
}

; The pool runs one parallel loop at a time, cut into tasks. Each worker is dealt a run of them,
; the same as in the loop before, so that its data is still in its cache. It takes its own from the
; front, and then those of the others from the back. A ticket holds, in 16 bits each from the
; lowest, the first unclaimed task of a run, their end, and how many workers may join in.
;
; The job's fields are read only with a task in hand, and the job does not end until that task is
; done. So nobody waits for a worker that has claimed nothing.

@tickets = internal global [$max_threads x [8 x i64]] zeroinitializer, align 64 ; a cache line each
@unfinished = internal global i64 0, align 64
@job = internal global { ptr, ptr, ptr, i64, i64 } zeroinitializer, align 64 ; body, context, closure, extent, tasks
@holder = internal global i32 0, align 64 ; the process in which a caller is using the pool, or 0
@home = internal global i32 0 ; the process in which the workers run; a fork leaves them behind
@workers = internal global i64 1 ; the caller is worker 0
@threads = internal global [$max_threads x ptr] zeroinitializer ; of the workers
@is_closing = internal global i1 false ; under `lock`
@sleepers = internal global i64 0, align 64
@lock = internal global [128 x i8] zeroinitializer, align 64
@wake = internal global [128 x i8] zeroinitializer, align 64

define internal i1 @has_task(i64 %ticket, i64 %worker) alwaysinline #0 {
  %first = trunc i64 %ticket to i16
  %upper = lshr i64 %ticket, 16
  %end = trunc i64 %upper to i16
  %width = lshr i64 %ticket, 32
  %remains = icmp ult i16 %first, %end
  %is_invited = icmp ult i64 %worker, %width
  %result = and i1 %remains, %is_invited
  ret i1 %result
}

define internal ptr @ticket_of(i64 %worker) alwaysinline #0 {
  %slot = getelementptr [8 x i64], ptr @tickets, i64 %worker
  ret ptr %slot
}

; Run tasks until none is left, going round the workers. A failure is recorded in the context.
; They are counted off together, since the count's cache line would travel for each.
define internal void @run_tasks(i64 %worker) #0 {
start:
  %tally = alloca i64
  store i64 0, ptr %tally
  br label %visit
visit:
  %owner = phi i64 [ %worker, %start ], [ %next_owner, %leave ]
  %visited = phi i64 [ 1, %start ], [ %next_visited, %leave ]
  %slot = call ptr @ticket_of(i64 %owner)
  %from_end = icmp ne i64 %owner, %worker
  %step = select i1 %from_end, i64 -65536, i64 1
  br label %look
leave:
  %width = lshr i64 %ticket, 32
  %following = add i64 %owner, 1
  %wraps = icmp uge i64 %following, %width
  %next_owner = select i1 %wraps, i64 0, i64 %following
  %next_visited = add i64 %visited, 1
  %has_seen_all = icmp uge i64 %visited, %width
  br i1 %has_seen_all, label %done, label %visit
look:
  %ticket = load atomic i64, ptr %slot acquire, align 8
  %found = call i1 @has_task(i64 %ticket, i64 %worker)
  br i1 %found, label %claim, label %leave
claim:
  %next = add i64 %ticket, %step
  %exchange = cmpxchg ptr %slot, i64 %ticket, i64 %next acq_rel acquire
  %won = extractvalue { i64, i1 } %exchange, 1
  br i1 %won, label %run, label %look
run:
  %last = lshr i64 %next, 16
  %picked = select i1 %from_end, i64 %last, i64 %ticket
  %task = and i64 %picked, 65535
  %job = load { ptr, ptr, ptr, i64, i64 }, ptr @job
  %body = extractvalue { ptr, ptr, ptr, i64, i64 } %job, 0
  %context = extractvalue { ptr, ptr, ptr, i64, i64 } %job, 1
  %closure = extractvalue { ptr, ptr, ptr, i64, i64 } %job, 2
  %extent = extractvalue { ptr, ptr, ptr, i64, i64 } %job, 3
  %tasks = extractvalue { ptr, ptr, ptr, i64, i64 } %job, 4
  %scaled_begin = mul i64 %extent, %task
  %scaled_end = add i64 %scaled_begin, %extent
  %begin = udiv i64 %scaled_begin, %tasks
  %end = udiv i64 %scaled_end, %tasks
  %flag = getelementptr i8, ptr %context, i64 $failed
  %failed = load atomic i64, ptr %flag monotonic, align 8
  %is_wanted = icmp eq i64 %failed, 0
  br i1 %is_wanted, label %call, label %finish
call:
  call i32 %body(ptr %context, ptr %closure, i64 %begin, i64 %end, i64 %worker)
  br label %finish
finish:
  %so_far = load i64, ptr %tally
  %with_this = add i64 %so_far, 1
  store i64 %with_this, ptr %tally
  br label %look
done:
  %finished = load i64, ptr %tally
  %was_idle = icmp eq i64 %finished, 0
  br i1 %was_idle, label %return, label %count_off
count_off:
  atomicrmw sub ptr @unfinished, i64 %finished acq_rel
  br label %return
return:
  ret void
}

; One round of waiting. Now and then it offers the core to a thread that has work to do.
define internal void @relax(i64 %round) alwaysinline #0 {
  %phase = and i64 %round, 255
  %is_due = icmp eq i64 %phase, 255
  br i1 %is_due, label %yield, label %spin
yield:
  call i32 @sched_yield()
  ret void
spin:
  call void $pause
  ret void
}

define internal ptr @work(ptr %number) #0 {
start:
  %worker = ptrtoint ptr %number to i64
  %slot = call ptr @ticket_of(i64 %worker)
  br label %busy
busy:
  call void @keep_apart(i64 %worker)
  call void @run_tasks(i64 %worker)
  br label %poll
poll:
  %round = phi i64 [ 0, %busy ], [ %next_round, %idle ]
  %ticket = load atomic i64, ptr %slot monotonic, align 8
  %found = call i1 @has_task(i64 %ticket, i64 %worker)
  br i1 %found, label %busy, label %idle
idle:
  call void @relax(i64 %round)
  %next_round = add i64 %round, 1
  ; Some hundreds of microseconds: longer than the gap between two kernels, or between two runs.
  %is_patient = icmp ult i64 %round, 20000
  br i1 %is_patient, label %poll, label %retire
retire:
  call i32 @pthread_mutex_lock(ptr @lock)
  atomicrmw add ptr @sleepers, i64 1 seq_cst
  %latest = load atomic i64, ptr %slot seq_cst, align 8
  %arrived = call i1 @has_task(i64 %latest, i64 %worker)
  %is_closing = load i1, ptr @is_closing
  %stays_awake = or i1 %arrived, %is_closing
  br i1 %stays_awake, label %rise, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr @wake, ptr @lock)
  br label %rise
rise:
  atomicrmw sub ptr @sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @lock)
  br i1 %is_closing, label %done, label %busy
done:
  ret ptr null
}

; Make sure of `wanted` workers in this process, as far as the system gives threads.
define internal void @hire(i32 %process, i64 %wanted) #0 {
start:
  %home = load i32, ptr @home
  %is_home = icmp eq i32 %home, %process
  br i1 %is_home, label %count, label %settle
settle:
  store i32 %process, ptr @home
  store i64 1, ptr @workers
  store i64 0, ptr @sleepers
  store i1 false, ptr @is_closing
  %bytes = mul i64 $max_threads, 64
  call void @llvm.memset.p0.i64(ptr @tickets, i8 0, i64 %bytes, i1 false)
  call i32 @pthread_mutex_init(ptr @lock, ptr null)
  call i32 @pthread_cond_init(ptr @wake, ptr null)
  br label %count
count:
  %present = load i64, ptr @workers
  %lacks = icmp ult i64 %present, %wanted
  br i1 %lacks, label %create, label %done
create:
  %number = inttoptr i64 %present to ptr
  %thread_slot = getelementptr ptr, ptr @threads, i64 %present
  %status = call i32 @pthread_create(ptr %thread_slot, ptr null, ptr @work, ptr %number)
  %worked = icmp eq i32 %status, 0
  br i1 %worked, label %created, label %done
created:
  %more = add i64 %present, 1
  store i64 %more, ptr @workers
  br label %count
done:
  ret void
}

; End the workers, before their code is unloaded. From then on every caller works alone.
; A process may exit in the middle of a loop, and then they are left to it.
define weak_odr void @tensormill_close_pool() #0 {
start:
  %process = call i32 @getpid()
  %holder = atomicrmw xchg ptr @holder, i32 %process acquire
  %is_free = icmp ne i32 %holder, %process
  br i1 %is_free, label %look, label %done
look:
  %home = load i32, ptr @home
  %is_home = icmp eq i32 %home, %process
  br i1 %is_home, label %rouse, label %done
rouse:
  call i32 @pthread_mutex_lock(ptr @lock)
  store i1 true, ptr @is_closing
  call i32 @pthread_cond_broadcast(ptr @wake)
  call i32 @pthread_mutex_unlock(ptr @lock)
  %workers = load i64, ptr @workers
  br label %count
count:
  %worker = phi i64 [ 1, %rouse ], [ %next_worker, %join ]
  %remains = icmp ult i64 %worker, %workers
  br i1 %remains, label %join, label %done
join:
  %thread_slot = getelementptr ptr, ptr @threads, i64 %worker
  %thread = load ptr, ptr %thread_slot
  call i32 @pthread_join(ptr %thread, ptr null)
  %next_worker = add i64 %worker, 1
  br label %count
done:
  ret void
}

; Call body(context, closure, begin, end, worker) over ranges that make up [0, extent).
; A caller that finds the pool in use does all the work itself.
define i32 @tensormill_parallel_for(ptr %context, ptr %body, ptr %closure, i64 %extent) #0 {
start:
  %threads_slot = getelementptr i8, ptr %context, i64 $threads
  %threads = load i64, ptr %threads_slot
  %width = call i64 @llvm.smin.i64(i64 %threads, i64 %extent)
  %is_wide = icmp sgt i64 %width, 1
  br i1 %is_wide, label %ask, label %alone
ask:
  %process = call i32 @getpid()
  %holder = atomicrmw xchg ptr @holder, i32 %process acquire
  %is_taken = icmp eq i32 %holder, %process
  br i1 %is_taken, label %alone, label %publish
alone:
  %status = call i32 %body(ptr %context, ptr %closure, i64 0, i64 %extent, i64 0)
  ret i32 %status
publish:
  call void @keep_apart(i64 0)
  call void @hire(i32 %process, i64 %width)
  ; Enough tasks to even out a slow core, and few enough that claiming them costs nothing.
  %plenty = mul i64 %width, 32
  %tasks = call i64 @llvm.umin.i64(i64 %extent, i64 %plenty)
  %job.0 = insertvalue { ptr, ptr, ptr, i64, i64 } poison, ptr %body, 0
  %job.1 = insertvalue { ptr, ptr, ptr, i64, i64 } %job.0, ptr %context, 1
  %job.2 = insertvalue { ptr, ptr, ptr, i64, i64 } %job.1, ptr %closure, 2
  %job.3 = insertvalue { ptr, ptr, ptr, i64, i64 } %job.2, i64 %extent, 3
  %job.4 = insertvalue { ptr, ptr, ptr, i64, i64 } %job.3, i64 %tasks, 4
  store { ptr, ptr, ptr, i64, i64 } %job.4, ptr @job
  store atomic i64 %tasks, ptr @unfinished monotonic, align 8
  %width_bits = shl i64 %width, 32
  br label %deal
deal:
  %owner = phi i64 [ 0, %publish ], [ %next_owner, %deal ]
  %first = phi i64 [ 0, %publish ], [ %end, %deal ]
  %next_owner = add i64 %owner, 1
  %scaled_end = mul i64 %tasks, %next_owner
  %end = udiv i64 %scaled_end, %width
  %end_bits = shl i64 %end, 16
  %run = or i64 %end_bits, %first
  %ticket = or i64 %width_bits, %run
  %slot = call ptr @ticket_of(i64 %owner)
  store atomic i64 %ticket, ptr %slot release, align 8
  %is_dealt = icmp eq i64 %next_owner, %width
  br i1 %is_dealt, label %announce, label %deal
announce:
  fence seq_cst
  %sleepers = load atomic i64, ptr @sleepers seq_cst, align 8
  %all_awake = icmp eq i64 %sleepers, 0
  br i1 %all_awake, label %join, label %rouse
rouse:
  call i32 @pthread_mutex_lock(ptr @lock)
  call i32 @pthread_cond_broadcast(ptr @wake)
  call i32 @pthread_mutex_unlock(ptr @lock)
  br label %join
join:
  call void @run_tasks(i64 0)
  br label %check
check:
  %round = phi i64 [ 0, %join ], [ %next_round, %wait ]
  %unfinished = load atomic i64, ptr @unfinished acquire, align 8
  %is_over = icmp eq i64 %unfinished, 0
  br i1 %is_over, label %done, label %wait
wait:
  call void @relax(i64 %round)
  %next_round = add i64 %round, 1
  br label %check
done:
  store atomic i32 0, ptr @holder release, align 4
  %flag = getelementptr i8, ptr %context, i64 $failed
  %failed = load i64, ptr %flag
  %result = trunc i64 %failed to i32
  ret i32 %result
}
