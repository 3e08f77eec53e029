//! A stream from blocking code.

use crate::support::*;
use futures::stream::FusedStream;
use futures::{StreamExt, TryStreamExt};
use spawn_bounded::{Pool, SendError, StreamError, StreamSender, TaskBuilder, TaskError};
use spawn_bounded::{TaskStream, WhenFull, is_cancelled};
use std::io::{self, BufWriter, Write};
use std::sync::mpsc;

/// The items, and the error that followed them.
async fn read_all<T>(mut stream: TaskStream<T>) -> (Vec<T>, Option<StreamError>) {
    let mut items = Vec::new();
    let error = loop {
        match stream.try_next().await {
            Ok(Some(item)) => items.push(item),
            ending => break ending.err(),
        }
    };
    assert!(stream.is_terminated() && stream.next().await.is_none());
    (items, error)
}

/// A producer that sends until that fails, reports why, and then claims success.
fn endless(
    task: TaskBuilder<'_>,
    prepare: fn(&mut StreamSender<usize>),
) -> (TaskStream<usize>, Counter, mpsc::Receiver<SendError>) {
    let (sent, (report, reason)) = (Counter::default(), mpsc::channel());
    let count = sent.clone();
    let stream = task.stream(move |out| {
        out.set_capacity(4);
        out.set_stall_limit(std::time::Duration::MAX);
        prepare(out);
        while out.send(count.get()).is_ok() {
            count.add();
        }
        Ok(report.send(out.send(0).unwrap_err())?)
    });
    (stream, sent, reason)
}

#[apply(guarded)]
fn every_item_arrives_in_order_at_any_capacity() {
    for runtime in [runtime(), current_thread().build().unwrap()] {
        for capacity in [0, 1, 2, 3, 256, usize::MAX] {
            let (items, error) = runtime.block_on(async {
                let stream = pool(1, 0).stream(move |out| {
                    out.set_capacity(capacity);
                    Ok((0..3_000).try_for_each(|n| out.send(n))?)
                });
                read_all(stream).await
            });
            assert!(items.into_iter().eq(0..3_000) && error.is_none());
        }
    }
}

#[apply(guarded)]
async fn the_buffer_is_bounded_and_reading_half_of_it_lets_the_producer_go_on() {
    read_half_of_the_buffer_at_a_time().await;
}

#[apply(guarded)]
async fn half_of_the_buffer_is_enough_when_there_is_a_producer_for_every_cpu() {
    let cpus = std::thread::available_parallelism().unwrap().get();
    let pool = pool(cpus, 0);
    let others: Vec<_> = (0..cpus).map(|_| endless(pool.task(), |_| ())).collect();
    others.iter().for_each(|(_, sent, _)| sent.reaches(1));
    read_half_of_the_buffer_at_a_time().await;
}

async fn read_half_of_the_buffer_at_a_time() {
    let pool = pool(1, 0);
    let (mut stream, sent, _reason) = endless(pool.task(), |_| ());
    for round in 0..3 {
        sent.reaches(3 + 2 * round);
        linger();
        assert!(sent.get() <= 4 + 2 * round);
        for _ in 0..2 {
            stream.next().await.unwrap().unwrap();
        }
    }
}

#[apply(guarded)]
async fn what_was_sent_is_seen_while_the_producer_blocks_elsewhere() {
    let (acknowledge, acknowledged) = mpsc::channel();
    let mut stream = pool(1, 0).stream(move |out| {
        for burst in (1..=20).cycle().take(400) {
            (0..burst).rev().try_for_each(|left| out.send(left))?;
            acknowledged.recv()?;
        }
        Ok(())
    });
    let mut bursts = 0;
    while let Some(left) = stream.try_next().await.unwrap() {
        if left == 0 {
            bursts += 1;
            acknowledge.send(()).unwrap();
        }
    }
    assert_eq!(bursts, 400);
}

#[apply(guarded)]
async fn an_error_or_a_panic_follows_what_was_sent() {
    let pool = pool(1, 0);
    let failing = pool.stream(|out| {
        out.send(1)?;
        Err(io::Error::from(io::ErrorKind::NotFound))?
    });
    let (items, Some(StreamError::Failed(error))) = read_all(failing).await else {
        panic!("the error was lost");
    };
    assert!(items == [1] && error.is::<io::Error>());

    let panicking = pool.stream(|out| {
        out.send(1)?;
        explode();
        Ok(())
    });
    let (items, error) = read_all(panicking).await;
    assert_eq!(items, [1]);
    assert!(matches!(
        error,
        Some(StreamError::Task(TaskError::Panicked(_)))
    ));
}

#[apply(guarded)]
async fn a_task_that_never_starts_is_an_error() {
    let pool = limits(1, 1).when_full(WhenFull::Reject).build().unwrap();
    let _gate = Gate::holding(&pool, 1);
    let (aborted, ..) = endless(pool.task(), |_| ());
    let (rejected, ..) = endless(pool.task(), |_| ());
    aborted.abort();
    let (expired, ..) = endless(pool.task().start_within(MS), |_| ());
    let mut errors = Vec::new();
    for stream in [aborted, rejected, expired] {
        errors.push(format!("{:?}", read_all(stream).await.1.unwrap()));
    }
    assert_eq!(errors, ["Task(Aborted)", "Task(Rejected)", "Task(Expired)"]);
}

#[apply(guarded)]
async fn dropping_the_stream_ends_a_blocked_send_or_removes_a_queued_task() {
    let pool = pool(1, 1);
    let (running, sent, reason) = endless(pool.task(), |_| ());
    sent.reaches(4);
    drop(endless(pool.task(), |_| ()));
    linger();
    drop(running);
    assert_eq!(reason.recv(), Ok(SendError::ReaderGone));
    assert_eq!(outcomes(&pool), [1, 0, 1, 0]);
}

#[apply(guarded)]
async fn abort_and_shutdown_now_end_a_blocked_send() {
    let abort = |_: &Pool, stream: &TaskStream<usize>| stream.abort_handle().abort();
    let halt = |pool: &Pool, _: &TaskStream<usize>| drop(pool.shutdown_now());
    let (pool, other) = (pool(1, 0), pool(1, 0));
    let (bystander, bystander_sent, _reason) = endless(other.task(), |_| ());
    bystander_sent.reaches(4);
    for cancel in [abort, halt] {
        let (stream, sent, reason) = endless(pool.task(), |_| ());
        sent.reaches(4);
        linger();
        cancel(&pool, &stream);
        assert_eq!(reason.recv(), Ok(SendError::Cancelled));
        let (items, error) = read_all(stream).await;
        assert!(items == [0, 1, 2, 3] && matches!(error, Some(StreamError::Cancelled)));
    }
    bystander.take(20).try_collect::<Vec<_>>().await.unwrap();
}

#[apply(guarded)]
async fn an_abort_at_any_moment_of_the_start_is_heard() {
    let pool = pool(1, 0);
    for pause in 0..500 {
        let (stream, ..) = endless(pool.task(), |_| ());
        (0..pause % 50).for_each(|_| std::thread::yield_now());
        stream.abort();
        until(|| stream.abort_handle().is_finished());
        assert!(read_all(stream).await.1.is_some());
    }
}

#[apply(guarded)]
async fn cancel_after_ends_a_blocked_send() {
    let pool = pool(1, 0);
    // A task that is slow to start expires instead, and gets more time.
    for time in (0..).map(|doublings| MS * (20 << doublings)) {
        let (stream, _, reason) = endless(pool.task().cancel_after(time), |_| ());
        if let Ok(reason) = reason.recv() {
            assert_eq!(reason, SendError::Cancelled);
            let (_, error) = read_all(stream).await;
            assert!(matches!(error, Some(StreamError::Cancelled)));
            break;
        }
    }
}

#[apply(guarded)]
async fn a_producer_that_stops_at_is_cancelled_gives_no_clean_end() {
    let mut stream = pool(1, 0).stream(|out| {
        out.send(())?;
        until(is_cancelled);
        Ok(())
    });
    stream.next().await.unwrap().unwrap();
    stream.abort();
    assert!(matches!(
        read_all(stream).await.1,
        Some(StreamError::Cancelled)
    ));
}

#[apply(guarded)]
async fn a_send_from_a_thread_of_the_producer_hears_an_abort_too() {
    let mut stream = pool(1, 0).stream(|out| {
        out.set_stall_limit(HOUR);
        std::thread::scope(|scope| drop(scope.spawn(|| while out.send(()).is_ok() {})));
        Ok(())
    });
    stream.next().await.unwrap().unwrap();
    stream.abort();
    until(|| stream.abort_handle().is_finished());
    assert!(matches!(
        read_all(stream).await.1,
        Some(StreamError::Cancelled)
    ));
}

#[apply(guarded)]
async fn a_stalled_reader_frees_the_worker_and_is_told() {
    let pool = pool(1, 0);
    let (stream, _, reason) = endless(pool.task(), |out| out.set_stall_limit(MS));
    assert_eq!(reason.recv(), Ok(SendError::Stalled));
    pool.spawn_bounded(|| ()).await.unwrap();
    let (items, error) = read_all(stream).await;
    assert!(items == [0, 1, 2, 3] && matches!(error, Some(StreamError::Stalled)));
}

#[apply(guarded)]
async fn a_reader_that_takes_one_item_of_many_has_not_stalled() {
    let (gate, (report, result)) = (Gate::default(), mpsc::channel());
    let wait = gate.task();
    let mut stream = pool(1, 0).stream(move |out| {
        out.set_stall_limit(MS);
        (0..256).try_for_each(|n| out.send(n))?;
        wait();
        Ok(report.send([out.send(0), out.send(0)])?)
    });
    gate.arrived.reaches(1);
    stream.next().await.unwrap().unwrap();
    gate.open();
    assert_eq!(result.recv(), Ok([Ok(()), Err(SendError::Stalled)]));
}

#[apply(guarded)]
async fn a_full_buffer_does_not_keep_other_tasks_off_the_readers_thread() {
    let stream = pool(1, 0).stream(|out| {
        out.set_capacity(1_000);
        Ok((0..1_000).try_for_each(|n| out.send(n))?)
    });
    until(|| stream.abort_handle().is_finished());
    let mut count = stream.count();
    assert!(futures::poll!(&mut count).is_pending());
    assert_eq!(count.await, 1_000);
}

#[apply(guarded)]
async fn a_task_of_the_same_full_pool_can_read_a_stream() {
    let pool = pool(1, 0);
    let inner = pool.clone();
    let parent = pool.spawn_bounded(move || {
        let stream = inner.stream(|out| Ok((0..1_000).try_for_each(|n| out.send(n))?));
        futures::executor::block_on(read_all(stream)).0.len()
    });
    assert_eq!(parent.await.unwrap(), 1_000);
}

#[apply(guarded)]
async fn the_task_has_its_options_and_the_location_of_the_call() {
    let (pool, gate) = (pool(1, 0), Gate::default());
    let wait = gate.task();
    let producer = move |_: &mut spawn_bounded::StreamWriter<'_>| {
        wait();
        Ok(())
    };
    let (_stream, line) = (pool.task().name("export").stream_bytes(producer), line!());
    gate.arrived.reaches(1);
    let task = &pool.running_tasks()[0];
    assert_eq!(
        (task.location.file(), task.location.line()),
        (file!(), line)
    );
    assert_eq!(task.name.as_deref(), Some("export"));
}

#[apply(guarded)]
async fn bytes_arrive_whole_in_bounded_chunks_with_no_flush() {
    const CHUNK: usize = 64 << 10;
    let pool = pool(1, 0);
    for length in [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 10 * CHUNK + 7] {
        for piece in [7, CHUNK, 3 * CHUNK + 1] {
            let data: Vec<u8> = (0..length).map(|_| fastrand::u8(..)).collect();
            let copy = data.clone();
            let stream = pool.stream_bytes(move |out| {
                let (first, second) = copy.split_at(length / 2);
                assert_eq!(first.is_empty(), out.write(first)? == 0);
                out.write_all(&first[first.len().min(CHUNK)..])?;
                let mut out = BufWriter::new(out);
                Ok(second.chunks(piece).try_for_each(|it| out.write_all(it))?)
            });
            let (chunks, error) = read_all(stream).await;
            assert!(chunks.iter().all(|it| (1..=CHUNK).contains(&it.len())));
            assert!(chunks.concat() == data && error.is_none());
        }
    }
}

#[apply(guarded)]
async fn a_chunk_is_filled_again_only_after_the_reader_has_dropped_it() {
    let mut stream = pool(1, 0)
        .stream_bytes(|out| Ok((0..100).try_for_each(|n| out.write_all(&[n; 64 << 10]))?));
    let mut kept = Vec::new();
    for n in 0..100 {
        let chunk = stream.next().await.unwrap().unwrap();
        assert!(chunk == [n; 64 << 10][..]);
        kept.extend((n % 7 == 0).then(|| (n, chunk.slice(..1))));
    }
    assert!(kept.iter().all(|(n, part)| part[0] == *n));
    assert!(stream.next().await.is_none());
}

#[apply(guarded)]
async fn flush_sends_at_once_and_the_tail_precedes_an_error() {
    let gate = Gate::default();
    let wait = gate.task();
    let mut stream = pool(1, 0).stream_bytes(move |out| {
        out.write_all(b"head")?;
        out.flush()?;
        wait();
        out.write_all(b"tail")?;
        Err("no more rows")?
    });
    assert_eq!(stream.next().await.unwrap().unwrap(), "head");
    gate.open();
    let (chunks, error) = read_all(stream).await;
    assert_eq!(chunks, ["tail"]);
    assert_eq!(error.unwrap().to_string(), "no more rows");
}

#[apply(guarded)]
async fn a_write_that_fails_unseen_in_a_destructor_still_fails_the_stream() {
    let stream = pool(1, 0).stream_bytes(|out| {
        out.set_stall_limit(MS);
        BufWriter::with_capacity(2 << 20, out).write_all(&vec![0; 1 << 20])?;
        Ok(())
    });
    until(|| stream.abort_handle().is_finished());
    let (chunks, error) = read_all(stream).await;
    assert!(chunks.len() == 4 && matches!(error, Some(StreamError::Stalled)));
}

#[apply(guarded)]
async fn even_a_small_write_hears_that_the_reader_has_gone() {
    let (gate, (report, result)) = (Gate::default(), mpsc::channel());
    let wait = gate.task();
    let stream = pool(1, 0).stream_bytes(move |out| {
        wait();
        Ok(report.send(out.write(b"x").unwrap_err().kind())?)
    });
    gate.arrived.reaches(1);
    drop(stream);
    gate.open();
    assert_eq!(result.recv(), Ok(io::ErrorKind::BrokenPipe));
}
