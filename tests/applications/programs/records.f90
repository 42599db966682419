! records begin|revise|check: Fortran's kinds of access, in stages that run on different nodes.
program records
    implicit none
    integer, parameter :: length = 50000
    integer :: row(length), n, step, status
    character(8) :: stage

    call get_command_argument(1, stage)
    open(10, file="sequential", form="unformatted", position=merge("append", "rewind", stage == "revise"))
    open(11, file="direct", access="direct", recl=4 * length)
    open(12, file="stream", access="stream")
    open(13, file="log", position=merge("append", "rewind", stage == "revise"))
    open(14, file="rewound", form="unformatted")

    select case (stage)
    case ("begin")
        do step = 1, 4
            write(10) numbers(step)
            write(11, rec=10 - 2 * step) numbers(10 - 2 * step)
            write(12) numbers(merge(-1, step, step == 2))
            write(13, "(i0)") step
            write(14) numbers(-step)
        end do
    case ("revise")
        write(10) numbers(-1)
        backspace(10)
        do step = 5, 8
            write(10) numbers(step)
            write(11, rec=2 * step - 9) numbers(2 * step - 9)
            write(12, pos=4 * length * (step - 1) + 1) numbers(step)
            write(13, "(i0)") step
        end do
        write(12, pos=4 * length + 1) numbers(2)
        ! A sequential write ends the file, so the other three records go.
        read(14) row
        if (any(row /= numbers(-1))) error stop "rewound, before"
        rewind(14)
        write(14) numbers(9)
    case default
        do step = 1, 8
            read(10) row
            if (any(row /= numbers(step))) error stop "sequential"
            read(11, rec=step) row
            if (any(row /= numbers(step))) error stop "direct"
            read(12) row
            if (any(row /= numbers(step))) error stop "stream"
            read(13, *) n
            if (n /= step) error stop "log"
        end do
        read(14) row
        if (any(row /= numbers(9))) error stop "rewound"
        read(14, iostat=status) row
        if (.not. is_iostat_end(status)) error stop "rewound, too long"
    end select

contains

    function numbers(seed)
        integer, intent(in) :: seed
        integer :: numbers(length), at
        numbers = [(seed * length + at, at = 1, length)]
    end function
end program
