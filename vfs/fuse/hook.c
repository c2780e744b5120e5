/* Gives Python the parts of libfuse that pyfuse3 does not pass on: locks, interrupts and a few flags. It also
 * answers the requests that always have the same answer.
 *
 * Loaded with RTLD_GLOBAL before pyfuse3, this stands in for fuse_session_new, adds to the table of
 * operations and calls the real one. Everything runs on the one thread that reads requests.
 */
#define _GNU_SOURCE
#define FUSE_USE_VERSION 32
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <linux/fuse.h>
#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/file.h>
#include <sys/uio.h>
#include <time.h>

/* Other tasks wait while requests are answered here, so that lasts for only so many, with short gaps. */
enum { MOST_IN_A_ROW = 64, GAP_NANOSECONDS = 100000 };
enum { LOCK_MARKS = 4093 };

enum verb { TEST, TRY, WAIT };

/* type is F_RDLCK, F_WRLCK or F_UNLCK. A length of 0 reaches to the end of any file. */
typedef void (*lock_callback)(fuse_req_t, uint64_t inode, uint64_t handle, int verb, int is_flock, int type,
                              uint64_t owner, int64_t start, int64_t length, int pid);

static struct fuse_lowlevel_ops python;
static struct fuse_session *session;
/* Set for each inode that has ever been asked for a range lock, and for some others. */
static bool may_be_locked[LOCK_MARKS];
lock_callback cairn_on_lock;
fuse_interrupt_func_t cairn_on_interrupt;

/* Of the request that Python is about to handle; valid until its handler first waits. */
fuse_req_t cairn_read_request;
uint64_t cairn_flush_owner;
int cairn_flush_pid;

int cairn_descriptor(void) { return session ? fuse_session_fd(session) : -1; }

void cairn_allow_interrupt(fuse_req_t request) { fuse_req_interrupt_func(request, cairn_on_interrupt, NULL); }

void cairn_reply(fuse_req_t request, int error) { fuse_reply_err(request, error); }

void cairn_reply_holder(fuse_req_t request, int type, int64_t start, int64_t length, int pid) {
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length, .l_pid = pid};
    fuse_reply_lock(request, &lock);
}

/* Makes the kernel look a name up again without dropping it, which would strand a process that stands in
 * that folder. Sent by hand because older libfuse cannot; kernels before 6.2 drop the name instead. */
int cairn_expire_entry(uint64_t parent, const char *name) {
    enum { NOTIFY_INVAL_ENTRY = 3, EXPIRE_ONLY = 1 };
    size_t size = strlen(name);
    struct { uint32_t size; int32_t code; uint64_t unique, parent; uint32_t name_size, flags; } header = {
        sizeof header + size + 1, NOTIFY_INVAL_ENTRY, 0, parent, size, EXPIRE_ONLY};
    struct iovec parts[] = {{&header, sizeof header}, {(void *)name, size + 1}};
    return writev(fuse_session_fd(session), parts, 2) < 0 ? errno : 0;
}

static void on_init(void *data, struct fuse_conn_info *connection) {
    python.init(data, connection);
    /* We say when content changes. Going by mtime would drop the cache after each of a file's own writes. */
    connection->want &= ~FUSE_CAP_AUTO_INVAL_DATA;
    /* The kernel then clears set-user-id bits itself, by an ordinary setattr. */
    connection->want &= ~FUSE_CAP_HANDLE_KILLPRIV;
    /* A request must be in memory to be looked at, and pyfuse3 would copy it there anyway. */
    connection->want &= ~FUSE_CAP_SPLICE_READ;
    /* Read-ahead and releases share these slots, so a few slow reads must not fill them. */
    connection->max_background = 256;
    connection->congestion_threshold = 192;
#ifdef __GLIBC__
    /* Blocks come and go all the time, and memory that is fetched anew for each costs a fault for every page. */
    mallopt(M_MMAP_THRESHOLD, 8 << 20);
    mallopt(M_TRIM_THRESHOLD, 16 << 20);
    mallopt(M_ARENA_MAX, 1);
#endif
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset, struct fuse_file_info *file) {
    cairn_read_request = request;
    python.read(request, inode, size, offset, file);
}

/* Python gives an odd number to a handle whose flush would only free range locks. */
static bool is_idle_flush(uint64_t inode, uint64_t handle) {
    return handle % 2 && !may_be_locked[inode % LOCK_MARKS];
}

static void on_flush(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file) {
    if (is_idle_flush(inode, file->fh)) {
        fuse_reply_err(request, 0);
        return;
    }
    cairn_flush_owner = file->lock_owner;
    cairn_flush_pid = fuse_req_ctx(request)->pid;
    python.flush(request, inode, file);
}

/* The kernel asks for security.capability before every write. ls -l asks for two more for each file, unless it is
 * told that they are not supported. */
static bool is_never_stored(const char *name) {
    return strncmp(name, "security.", 9) == 0 || strncmp(name, "system.", 7) == 0;
}

static void on_getxattr(fuse_req_t request, fuse_ino_t inode, const char *name, size_t size) {
    if (is_never_stored(name))
        fuse_reply_err(request, EOPNOTSUPP);
    else
        python.getxattr(request, inode, name, size);
}

static void on_getlk(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file, struct flock *lock) {
    cairn_on_lock(request, inode, file->fh, TEST, 0, lock->l_type, file->lock_owner, lock->l_start, lock->l_len,
                  lock->l_pid);
}

static void on_setlk(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file, struct flock *lock,
                     int wait) {
    may_be_locked[inode % LOCK_MARKS] = true;
    cairn_on_lock(request, inode, file->fh, wait ? WAIT : TRY, 0, lock->l_type, file->lock_owner, lock->l_start,
                  lock->l_len, lock->l_pid);
}

static void on_flock(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file, int operation) {
    int type = operation & LOCK_EX ? F_WRLCK : operation & LOCK_SH ? F_RDLCK : F_UNLCK;
    cairn_on_lock(request, inode, file->fh, operation & LOCK_NB ? TRY : WAIT, 1, type, file->fh, 0, 0,
                  fuse_req_ctx(request)->pid);
}

static struct fuse_lowlevel_ops extended(const struct fuse_lowlevel_ops *given, size_t size) {
    memcpy(&python, given, size < sizeof python ? size : sizeof python);
    struct fuse_lowlevel_ops all = python;
    all.init = on_init;
    all.read = on_read;
    all.flush = on_flush;
    all.getxattr = on_getxattr;
    all.getlk = on_getlk;
    all.setlk = on_setlk;
    all.flock = on_flock;
    /* With no handler, the kernel stops asking and treats every file as always ready. */
    all.poll = NULL;
    return all;
}

static bool needs_python(const struct fuse_in_header *header) {
    const void *body = header + 1;
    switch (header->opcode) {
    case FUSE_IOCTL:
        return python.ioctl != NULL;
    case FUSE_GETXATTR:
        return !is_never_stored((const char *)body + sizeof(struct fuse_getxattr_in));
    case FUSE_FLUSH:
        return !is_idle_flush(header->nodeid, ((const struct fuse_flush_in *)body)->fh);
    default:
        return true;
    }
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* It does not sleep, for the reason that backends/fast_poll.py gives. */
static bool is_soon_ready(int descriptor) {
    struct pollfd queue = {.fd = descriptor, .events = POLLIN};
    for (int64_t until = nanoseconds() + GAP_NANOSECONDS; nanoseconds() < until; sched_yield())
        if (poll(&queue, 1, 0) > 0)
            return true;
    return false;
}

/* A request is withdrawn if its process dies first, so a readable descriptor may have none. pyfuse3 tries
 * again after EINTR, but not after EAGAIN. */
int fuse_session_receive_buf(struct fuse_session *from, struct fuse_buf *buffer) {
    static __typeof__(&fuse_session_receive_buf) real;
    if (!real)
        real = dlsym(RTLD_NEXT, "fuse_session_receive_buf");
    for (int answered = 1;; answered++) {
        int result = real(from, buffer);
        if (result <= 0 || buffer->flags & FUSE_BUF_IS_FD || needs_python(buffer->mem))
            return result == -EAGAIN ? -EINTR : result;
        fuse_session_process_buf(from, buffer);
        if (answered == MOST_IN_A_ROW || !is_soon_ready(fuse_session_fd(from)))
            return -EINTR;
    }
}

#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 17)
struct fuse_session *fuse_session_new_versioned(struct fuse_args *args, const struct fuse_lowlevel_ops *given,
                                                size_t size, struct libfuse_version *version, void *data) {
    __typeof__(&fuse_session_new_versioned) real = dlsym(RTLD_NEXT, "fuse_session_new_versioned");
    struct fuse_lowlevel_ops all = extended(given, size);
    return session = real(args, &all, sizeof all, version, data);
}
#else
struct fuse_session *fuse_session_new(struct fuse_args *args, const struct fuse_lowlevel_ops *given, size_t size,
                                      void *data) {
    __typeof__(&fuse_session_new) real = dlsym(RTLD_NEXT, "fuse_session_new");
    struct fuse_lowlevel_ops all = extended(given, size);
    return session = real(args, &all, sizeof all, data);
}
#endif
