! A plucked membrane, with a history and checkpoints. It goes on from the last checkpoint if there
! is one, on any number of ranks:
!
!   mpirun -n 4 wave wave.toml 120
!   mpirun -n 3 wave wave.toml 300
!
! No call of offramp here has ierr, so any error is printed and stops the program.
program wave
  use membrane
  use mpi
  use offramp
  use offramp_mpi
  implicit none

  integer, parameter :: steps_per_output = 10
  character(len=4096) :: config
  type(patch) :: own
  type(offramp_run) :: run
  type(offramp_var) :: height, previous
  integer :: rank, resumed, last, step, ierr

  call read_arguments(config, last)
  call MPI_Init(ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  call split(MPI_COMM_WORLD, own)

  call offramp_open_mpi(run, 'wave', MPI_COMM_WORLD, config)
  call offramp_define_mesh(run, 'membrane', OFFRAMP_MESH_UNIFORM, spacing=[spacing_m, spacing_m])
  call define_field('height', height)
  call define_field('previous_height', previous)

  ! One rank chooses the checkpoint, so that all take the same.
  if (rank == 0) call offramp_last_step(run, resumed, output='checkpoint')
  call MPI_Bcast(resumed, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, ierr)
  if (resumed < 0) then
    call pluck(own)
  else
    call read_field('height', own%height)
    call read_field('previous_height', own%previous)
    call offramp_resume(run, resumed)
    if (rank == 0) print '(a, i0)', 'resuming from step ', resumed
  end if

  do step = max(resumed, 0) + 1, last
    call advance(own)
    if (mod(step, steps_per_output) /= 0) cycle
    call offramp_begin_step(run, step, step * time_step_s)
    call offramp_write(height, own%height)
    call offramp_write(previous, own%previous) ! Free, unless the step is a checkpoint.
    call offramp_end_step(run)
  end do

  call offramp_close(run)
  call MPI_Finalize(ierr)

contains

  subroutine define_field(name, var)
    character(len=*), intent(in) :: name
    type(offramp_var), intent(out) :: var
    call offramp_define(run, name, OFFRAMP_FLOAT64, cells, var)
    call offramp_set_ghosts(var, [1, 1], [1, 1])
    call offramp_set_block(var, own%start, own%count)
    call offramp_set_dimensions(var, 'x, y')
    call offramp_set_units(var, 'm')
    call offramp_set_mesh(var, 'membrane', OFFRAMP_NODES)
  end subroutine define_field

  subroutine read_field(name, field)
    character(len=*), intent(in) :: name
    double precision, intent(inout) :: field(0:, 0:)
    call offramp_read(run, resumed, name, field(1:own%count(1), 1:own%count(2)), own%start, &
                      output='checkpoint')
  end subroutine read_field

  subroutine read_arguments(config, last)
    character(len=*), intent(out) :: config
    integer, intent(out) :: last
    character(len=32) :: text
    integer :: status
    call get_command_argument(1, config)
    call get_command_argument(2, text)
    read (text, *, iostat=status) last
    if (status /= 0 .or. command_argument_count() /= 2) error stop 'usage: wave CONFIG LAST_STEP'
  end subroutine read_arguments

end program wave
