; The support library of generated code: failures and memory. pool.ll or serial.ll completes it.
; A name after a dollar sign is filled in from runtime.abi and from the target.

declare i32 @posix_memalign(ptr, $size_t, $size_t)
declare void @free(ptr)

; An address fills a slot of 8 bytes on every target.
define internal void @store_address(ptr %address, ptr %slot) alwaysinline #0 {
  %word = ptrtoint ptr %address to i64
  store i64 %word, ptr %slot
  ret void
}

; Record a failure, unless another thread has done so first.
define void @tensormill_fail(ptr %context, ptr %message, i64 %a, i64 %b, i64 %c, i64 %d) #0 {
  %flag = getelementptr i8, ptr %context, i64 $failed
  %before = call i64 @raise_flag(ptr %flag)
  %is_first = icmp eq i64 %before, 0
  br i1 %is_first, label %record, label %done
record:
  %message_slot = getelementptr i8, ptr %context, i64 $message
  call void @store_address(ptr %message, ptr %message_slot)
  %a_slot = getelementptr i8, ptr %context, i64 $shown
  %b_slot = getelementptr i64, ptr %a_slot, i64 1
  %c_slot = getelementptr i64, ptr %a_slot, i64 2
  %d_slot = getelementptr i64, ptr %a_slot, i64 3
  store i64 %a, ptr %a_slot
  store i64 %b, ptr %b_slot
  store i64 %c, ptr %c_slot
  store i64 %d, ptr %d_slot
  br label %done
done:
  ret void
}

; Aligned memory for `free`, or null. A request for nothing still gets an address.
define ptr @tensormill_allocate(i64 %bytes) #0 {
  %slot = alloca ptr
  %fits = icmp ule i64 %bytes, $most_bytes
  br i1 %fits, label %ask, label %refuse
refuse:
  ret ptr null
ask:
  %at_least_one = call i64 @llvm.umax.i64(i64 %bytes, i64 1)
  %address = inttoptr i64 %at_least_one to ptr ; a cast that serves either width
  %size = ptrtoint ptr %address to $size_t
  %status = call i32 @posix_memalign(ptr %slot, $size_t $alignment, $size_t %size)
  %worked = icmp eq i32 %status, 0
  %memory = load ptr, ptr %slot
  %result = select i1 %worked, ptr %memory, ptr null
  ret ptr %result
}

; At least `bytes` of memory, or null. `region` is an address and a size, kept between calls.
define ptr @tensormill_reserve(ptr %region, i64 %bytes) #0 {
  %size_slot = getelementptr i64, ptr %region, i64 1
  %old = load ptr, ptr %region
  %size = load i64, ptr %size_slot
  %is_enough = icmp ule i64 %bytes, %size
  %exists = icmp ne ptr %old, null
  %serves = and i1 %is_enough, %exists
  br i1 %serves, label %keep, label %grow
keep:
  ret ptr %old
grow:
  call void @free(ptr %old)
  %new = call ptr @tensormill_allocate(i64 %bytes)
  call void @store_address(ptr %new, ptr %region)
  store i64 %bytes, ptr %size_slot
  ret ptr %new
}

@no_callback = private constant [45 x i8] c"a packed function failed, or cannot be found\00"
@too_deep = private constant [40 x i8] c"function calls are nested over {0} deep\00"

; Call a packed function by name, through whoever made the context.
define i32 @tensormill_call_packed(ptr %context, ptr %name, ptr %arguments, i64 %count, ptr %result) #0 {
  %callback_slot = getelementptr i8, ptr %context, i64 $callback
  %callback = load ptr, ptr %callback_slot
  %exists = icmp ne ptr %callback, null
  br i1 %exists, label %call, label %fail
call:
  %caller_slot = getelementptr i8, ptr %context, i64 $caller
  %caller = load ptr, ptr %caller_slot
  %status = call i32 %callback(ptr %caller, ptr %name, ptr %arguments, i64 %count, ptr %result)
  %worked = icmp eq i32 %status, 0
  br i1 %worked, label %done, label %fail
fail:
  call void @tensormill_fail(ptr %context, ptr @no_callback, i64 0, i64 0, i64 0, i64 0)
  ret i32 1
done:
  ret i32 0
}

; Make `nested` a context like `context`, but with no memory and no failure.
define i32 @tensormill_enter(ptr %context, ptr %nested) #0 {
  %depth_slot = getelementptr i8, ptr %context, i64 $depth
  %depth = load i64, ptr %depth_slot
  ; A frame holds at most 32 KiB of buffers, and a thread's stack is 8 MiB as a rule.
  %has_room = icmp ult i64 %depth, $max_depth
  br i1 %has_room, label %copy, label %fail
copy:
  %shown_end = add i64 $shown, 32
  call void @llvm.memset.p0.i64(ptr %nested, i8 0, i64 %shown_end, i1 false)
  call void @llvm.memcpy.p0.p0.i64(ptr %nested, ptr %context, i64 $depth, i1 false)
  %deeper = add i64 %depth, 1
  %deeper_slot = getelementptr i8, ptr %nested, i64 $depth
  store i64 %deeper, ptr %deeper_slot
  ret i32 0
fail:
  call void @tensormill_fail(ptr %context, ptr @too_deep, i64 %depth, i64 0, i64 0, i64 0)
  ret i32 1
}

; Free the memory of `nested`, and pass its failure on to `context`.
define void @tensormill_leave(ptr %context, ptr %nested) #0 {
  %arena_slot = getelementptr i8, ptr %nested, i64 $arena
  %arena = load ptr, ptr %arena_slot
  call void @free(ptr %arena)
  %scratch_slot = getelementptr i8, ptr %nested, i64 $scratch
  %scratch = load ptr, ptr %scratch_slot
  call void @free(ptr %scratch)
  %message_slot = getelementptr i8, ptr %nested, i64 $message
  %message = load ptr, ptr %message_slot
  %has_failed = icmp ne ptr %message, null
  br i1 %has_failed, label %fail, label %done
fail:
  %shown_slot = getelementptr i8, ptr %nested, i64 $shown
  %shown = load [4 x i64], ptr %shown_slot
  %a = extractvalue [4 x i64] %shown, 0
  %b = extractvalue [4 x i64] %shown, 1
  %c = extractvalue [4 x i64] %shown, 2
  %d = extractvalue [4 x i64] %shown, 3
  call void @tensormill_fail(ptr %context, ptr %message, i64 %a, i64 %b, i64 %c, i64 %d)
  br label %done
done:
  ret void
}

attributes #0 = { nounwind }
